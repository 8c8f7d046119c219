package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"tensorfs/cache"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/phrase"
)

type cacheCommand struct {
	asJSON bool
	clear  bool
	limit  *int64 // to set
}

func newCache() *cobra.Command {
	var c cacheCommand
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Show, limit or clear the cache of decoded tensors",
		Long: `Show where decoded tensors are kept, and how much space they take. The cache is
in $XDG_CACHE_HOME/tensorfs, and can be cleared while models are mounted.

The folder remembers its limit, 10 GiB at first, for every command and mount
that names none. A mount's larger --cache-size raises it.`,
		Example: `  tensorfs cache
  tensorfs cache --cache-size 200G
  tensorfs cache clear`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	cmd.PersistentFlags().BoolVar(&c.asJSON, "json", false, "print a JSON object")
	cmd.PersistentFlags().Func("cache-size", "set the folder's limit to `SIZE`: 512MiB, 8G", func(text string) error {
		limit, err := parseSize(text)
		c.limit = &limit
		return err
	})
	cmd.Flags().BoolVar(&c.clear, "clear", false, "the same as cache clear")
	cmd.AddCommand(&cobra.Command{
		Use:     "clear",
		Short:   "Remove every entry; open files stay readable",
		Example: "  tensorfs cache clear --cache-dir /scratch/tensorfs",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.clear = true
			return c.run(cmd)
		},
	})
	return cmd
}

func (c *cacheCommand) run(cmd *cobra.Command) error {
	w := cmd.OutOrStdout()
	store := cache.New(cacheDir(cmd), 0)
	defer store.Close()
	if c.limit != nil {
		if err := store.SetLimit(*c.limit); err != nil {
			return err
		}
	}
	usage, err := store.Usage()
	if err != nil {
		return err
	}
	stats := store.Stats()
	var verb string
	if c.clear {
		if err := store.Clear(); err != nil {
			return err
		}
		verb = "removed "
	}
	if c.asJSON {
		return term.PrintJSON(w, map[string]any{
			"dir": stats.Dir, "entries": usage.Entries, "bytes": usage.Bytes, "limit": stats.Limit, "cleared": c.clear,
		})
	}
	_, err = fmt.Fprintf(w, "%s: %s%s, %s\nlimit: %s\n", term.Safe(stats.Dir), verb,
		phrase.Count(usage.Entries, "entry", "entries"), phrase.Bytes(usage.Bytes), phrase.Bytes(stats.Limit))
	return err
}
