package main

import (
	"fmt"
	"os/signal"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/daemon"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
	"tensorfs/internal/sys"
)

// newMount takes the program's arguments, with which the background server is started.
func newMount(programArgs []string) *cobra.Command {
	var config daemon.Config
	var foreground, pageCache, isWritable bool
	var options []string
	cmd := &cobra.Command{
		Use:   "mount SOURCE DIR",
		Short: "Mount a model on a folder",
		Long: `Mount a model on DIR, and return once it can be read. The server stays in the
background until the folder is unmounted, and logs its errors in
$XDG_STATE_HOME/tensorfs/server.log (by default under ~/.local/state).

SOURCE is a model file, a shard index, a model's folder or a URL. DIR is
created if it is missing, and then removed at unmount. With -f, DIR may be
/dev/fd/N, a FUSE descriptor that another program has mounted.

DIR/.tensorfs is never listed, but opens by name. Its views are computed as
they are read:

  float32/NAME.bin   as float32: bfloat16, float8, quantised or sparse alike
  npy/NAME.npy       for np.load; types that numpy lacks come as float32
  safetensors/       the whole model as model.safetensors, with its config and
                     tokenizer, for from_pretrained
  gguf/model.gguf    the whole model as one GGUF file, for llama.cpp`,
		Example: `  tensorfs mount model.zt /mnt/m
  tensorfs mount --nest path/to/model-folder /mnt/m
  tensorfs mount -f --cache-size 2G model.zt /mnt/m
  tensorfs mount model.safetensors /mnt/m --overlay edits --writable
  tensorfs mount --all runs/exp7 /mnt/run
  mount -t fuse.tensorfs -o allow_other,cache_size=2G model.zt /mnt/m

  # Then, in Python:
  import json, ml_dtypes, numpy as np  # ml_dtypes adds bfloat16 and float8
  meta = json.load(open(f"/mnt/m/{name}.json"))
  x = np.fromfile(f"/mnt/m/{name}.bin", meta["dtype"], count=meta["numel"])
  x = x.reshape(meta["shape"]).astype("float32")  # before mean() or std()
  x = np.load(f"/mnt/m/.tensorfs/npy/{name}.npy")  # the same in one step`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			config.Source, config.Dir = args[0], args[1]
			if config.FS.MountOptions, err = applyOptions(cmd, options); err != nil {
				return exit.Usage.Wrap(err)
			}
			config.Model.CacheDir = cacheDir(cmd)
			if pageCache {
				config.FS.MountOptions = append(config.FS.MountOptions, "page_cache")
			}
			if isWritable && config.Recipe.Overlay == "" {
				return exit.Usage.Errorf("--writable needs --overlay DIR, the folder that takes what is written")
			} else if isWritable {
				config.Recipe.IsWritable = true
				config.FS.MountOptions = append(config.FS.MountOptions, "writable="+config.Recipe.Overlay)
			}
			return mount(cmd, config, foreground, programArgs)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&foreground, "foreground", "f", false, "stay in the foreground; Ctrl-C unmounts")
	flags.BoolVar(&config.FS.AllowOther, "allow-other", false, "let other users read the mount")
	flags.BoolVar(&pageCache, "page-cache", false, "always use the page cache, as small reads want")
	flags.BoolVar(&config.All, "all", false, "mount every model under the folder SOURCE")
	flags.BoolVar(&isWritable, "writable", false, "let programs edit the tree, into the --overlay")
	flags.StringArrayVarP(&options, "options", "o", nil, "mount options, as `a,b=c`")
	treeFlags(cmd, &config)
	return cmd
}

func mount(cmd *cobra.Command, config daemon.Config, foreground bool, programArgs []string) error {
	if !sys.CanMount {
		return exit.Mount.Wrap(sys.ErrNeedsLinux)
	}
	ctx, stop := signal.NotifyContext(daemon.WithLifeline(cmd.Context()), stopSignals(daemon.IsChild())...)
	defer stop()

	_, isDescriptor := mounts.Descriptor(config.Dir)
	switch {
	case isDescriptor && !foreground:
		return exit.Usage.Errorf("%s is served in the foreground; add -f", config.Dir)
	case daemon.IsChild():
		return daemon.ServeParent(ctx, config)
	case foreground:
		return daemon.Serve(ctx, config, func(ready daemon.Ready) error {
			announce(cmd, ready, "Ctrl-C")
			if daemon.HasLifeline() { // the parent waits for this line
				_, err := fmt.Fprintln(cmd.OutOrStdout(), ready.Dir)
				return err
			}
			return nil
		})
	}
	ready, err := daemon.Start(ctx, programArgs, config.Dir, func(message string) { warn(cmd, message) })
	if err == nil {
		announce(cmd, ready, "tensorfs unmount "+names.ShellWord(ready.Dir))
	}
	return err
}

func announce(cmd *cobra.Command, ready daemon.Ready, howToUnmount string) {
	for _, note := range ready.Notes {
		warn(cmd, note)
	}
	if term.Columns(cmd.OutOrStdout()) == 0 {
		return
	}
	what := fmt.Sprintf("%s (%s)", phrase.Tensors(ready.Tensors), ready.Format)
	views := names.ShellWord(ready.Dir + "/.tensorfs")
	if ready.Format == status.ManyModels {
		what = "the models under " + ready.Source
		views = names.ShellWord(ready.Dir) + "/MODEL/.tensorfs"
	}
	for _, line := range []string{
		"Mounted " + what + " on " + ready.Dir,
		"  list:     ls " + names.ShellWord(ready.Dir),
		"  read:     NAME.bin is the raw bytes; NAME.json has dtype, shape and numel",
		"            np.fromfile(path, dtype, count=numel).reshape(shape)",
		"            for bfloat16, import ml_dtypes and add .astype('float32')",
		"  views:    ls " + views,
		"            float32/ and npy/ for any type, safetensors/ for loaders",
		"  unmount:  " + howToUnmount,
	} {
		cmd.Println(term.Safe(line))
	}
}
