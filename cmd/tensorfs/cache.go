package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"tensorfs/cache"
	"tensorfs/internal/term"
)

type cacheCommand struct {
	dir    dirFlag
	asJSON bool
	clear  bool
}

func newCache() *cobra.Command {
	var c cacheCommand
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Show or clear the cache of decoded tensors",
		Long: `Show where decoded tensors are kept, and how much space they take. The cache is
in $XDG_CACHE_HOME/tensorfs, and can be cleared while models are mounted.`,
		Example: `  tensorfs cache
  tensorfs cache clear`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.OutOrStdout()) },
	}
	cmd.PersistentFlags().Var(&c.dir, "cache-dir", cacheDirUsage)
	cmd.PersistentFlags().BoolVar(&c.asJSON, "json", false, "print a JSON object")
	cmd.Flags().BoolVar(&c.clear, "clear", false, "the same as cache clear")
	cmd.AddCommand(&cobra.Command{
		Use:     "clear",
		Short:   "Remove every entry; open files stay readable",
		Example: "  tensorfs cache clear --cache-dir /scratch/tensorfs",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.clear = true
			return c.run(cmd.OutOrStdout())
		},
	})
	return cmd
}

func (c *cacheCommand) run(w io.Writer) error {
	store := cache.New(string(c.dir), 0)
	usage, err := store.Usage()
	if err != nil {
		return err
	}
	dir, verb := store.Stats().Dir, ""
	if c.clear {
		if err := store.Clear(); err != nil {
			return err
		}
		verb = "removed "
	}
	if c.asJSON {
		return term.PrintJSON(w, map[string]any{
			"dir": dir, "entries": usage.Entries, "bytes": usage.Bytes, "cleared": c.clear,
		})
	}
	_, err = fmt.Fprintf(w, "%s: %s%s, %s\n",
		term.Safe(dir), verb, term.Count(usage.Entries, "entry", "entries"), term.Bytes(usage.Bytes))
	return err
}
