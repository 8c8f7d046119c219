package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/phrase"
)

func newVerify() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify SOURCE",
		Short: "Read a whole model and check it",
		Long: `Read and decode every tensor, and check every checksum and the format's rules
for data. Files in the Hugging Face cache and in Ollama's store are checked
against the hashes that they are named by, and hf:// against the hub's.
It names each failure and says what had no checksum to check.
The exit status is 1 if anything failed.`,
		Example: `  tensorfs verify model.zt
  tensorfs verify --json model.zt | jq .failed`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := open(cmd, args[0], nil)
			if err != nil {
				return err
			}
			defer m.Close()
			bar := progressbar.Start(cmd.ErrOrStderr(), "verifying")
			result := verify.Run(cmd.Context(), m.Header(), m.Store(), bar.Set, m.Files()...)
			bar.Stop()
			if asJSON {
				err = term.PrintJSON(cmd.OutOrStdout(), result)
			} else {
				err = report.PrintVerify(cmd.OutOrStdout(), result)
			}
			if !result.OK { // also on a closed pipe
				return fmt.Errorf("%s: %s", args[0], phrase.Count(len(result.Failed), "check failed", "checks failed"))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}
