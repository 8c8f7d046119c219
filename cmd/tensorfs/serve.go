package main

import (
	"cmp"
	"fmt"
	"log"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/daemon"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/serve"
)

func newServe() *cobra.Command {
	var config daemon.Config
	var address, name string
	cmd := &cobra.Command{
		Use:   "serve SOURCE",
		Short: "Serve a model's tree over HTTP and S3",
		Long: `Serve the files of a mount, read-only, where there is no FUSE. Once it is ready,
serve prints its URL, and stays in the foreground until Ctrl-C.

The URL ends in a random NAME, which is the secret that lets a client in, and
for an S3 client the bucket. There is no TLS.`,
		Example: `  tensorfs serve model-FP8/ --dequantize
  curl http://127.0.0.1:PORT/NAME/model.norm.weight.json
  aws s3 ls --endpoint-url http://127.0.0.1:PORT s3://NAME/.tensorfs/safetensors/`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("name") {
				if err := serve.CheckName(name); err != nil {
					return exit.Usage.Errorf("--name: %w", err)
				}
			}
			config.Source = args[0]
			config.Model.CacheDir = cacheDir(cmd)
			config.FS.ErrorLog = log.New(warnings{cmd}, "", 0)
			ctx, stop := signal.NotifyContext(daemon.WithLifeline(cmd.Context()), stopSignals(false)...)
			defer stop()
			announce := func(url string, notes []string) error {
				for _, note := range notes {
					warn(cmd, note)
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), url)
				return err
			}
			return daemon.ServeHTTP(ctx, config, address, cmp.Or(name, serve.NewName()), announce)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&address, "listen", serve.DefaultAddress, "listen on `HOST:PORT` or unix:PATH")
	flags.StringVar(&name, "name", "", "the secret `NAME` in the URL (default: 128 random bits)")
	flags.BoolVar(&config.All, "all", false, "serve every model under the folder SOURCE")
	treeFlags(cmd, &config)
	return cmd
}

// warnings prints the lines of a log as the command's own.
type warnings struct{ cmd *cobra.Command }

func (w warnings) Write(line []byte) (int, error) {
	warn(w.cmd, strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
