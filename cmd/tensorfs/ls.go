package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/tree"
)

func newLs() *cobra.Command {
	var asJSON, nest bool
	var depth int
	cmd := &cobra.Command{
		Use:   "ls SOURCE [GLOB...]",
		Short: "List a model's tensors, without mounting it",
		Long: `List a model's tensors in natural order, with totals that count tied tensors
once. Only headers are read.

In a GLOB, * matches any characters, dots and slashes too; ? matches one, and
[0-3] one of a set. The exit status is 1 if a GLOB matches nothing.`,
		Example: `  tensorfs ls model.safetensors
  tensorfs ls model.zt '*.layers.0.*' '*embed*'
  tensorfs ls --depth 3 model.zt
  tensorfs ls --json model.zt | jq -r '.tensors[].name'`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("depth") && depth < 1 {
				return exit.Usage.Wrap(fmt.Errorf("--depth must be 1 or more, not %d", depth))
			}
			m, err := open(cmd, args[0])
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			header, out := m.Header(), cmd.OutOrStdout()
			paths := tree.New(header, nest)
			picked, unmatched := listing.Select(header.Tensors, args[1:])
			switch {
			case asJSON && depth > 0:
				err = term.PrintJSON(out, map[string]any{"groups": listing.Groups(header.Tensors, picked, paths, depth)})
			case asJSON:
				err = printIndex(out, paths, header, picked)
			case len(picked) == 0 && len(unmatched) > 0: // the error says it all
			case depth > 0:
				groups := listing.Groups(header.Tensors, picked, paths, depth)
				err = listing.PrintGroups(out, groups, listing.Sum(header.Tensors, picked, paths))
			default:
				err = listing.Print(out, header, picked, paths, term.Columns(out))
			}
			if len(unmatched) > 0 {
				return noMatch(args[0], unmatched)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print what __index__.json holds, or the sums of --depth")
	cmd.Flags().IntVar(&depth, "depth", 0, "sum by the first `N` segments of each name, split at . and /")
	cmd.Flags().BoolVar(&nest, "nest", false, "with --json, give the paths of mount --nest")
	return cmd
}

func printIndex(w io.Writer, paths *tree.Tree, header *tensor.Model, picked []int) error {
	names := make(map[string]bool, len(picked))
	for _, i := range picked {
		names[header.Tensors[i].Name] = true
	}
	return paths.WriteIndex(term.SafeJSON(w), func(t *tensor.Tensor) bool { return names[t.Name] })
}

func noMatch(source string, globs []string) error {
	words := make([]string, len(globs))
	for i, glob := range globs {
		words[i] = fmt.Sprintf("%q", glob)
	}
	err := fmt.Errorf("%s: no tensor matches %s", source, strings.Join(words, " or "))
	if !strings.Contains(globs[0], "*") {
		err = fmt.Errorf("%w; for a part of a name, write %s", err, term.Word("*"+globs[0]+"*"))
	}
	return err
}
