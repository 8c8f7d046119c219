package main

import (
	"io"
	"sync"

	"github.com/spf13/cobra"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/transform/recipe"
	"tensorfs/internal/vfs/catalog"
	"tensorfs/internal/vfs/tree"
)

func newLs() *cobra.Command {
	var asJSON, nest, all bool
	var depth int
	var changes recipe.Recipe
	cmd := &cobra.Command{
		Use:   "ls SOURCE [GLOB...]",
		Short: "List a model's tensors, without mounting it",
		Long: `List a model's tensors in natural order, with totals that count tied tensors
once, and the weights that codes stand for. It reads no weights.

In a GLOB, * matches any characters, dots and slashes too; ? matches one, and
[0-3] one of a set. The exit status is 1 if a GLOB matches nothing.`,
		Example: `  tensorfs ls model.safetensors
  tensorfs ls model.zt '*.layers.0.*' '*embed*'
  tensorfs ls --depth 3 model.zt
  tensorfs ls --all ~/.cache/huggingface/hub
  tensorfs ls --json model.zt | jq -r '.tensors[].name'`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkCount(cmd, "depth", depth); err != nil {
				return err
			}
			if all && (len(args) > 1 || depth > 0) {
				return exit.Usage.Errorf("--all lists models, and takes neither a GLOB nor --depth")
			} else if all {
				return listAll(cmd, args[0], &changes, asJSON)
			}
			m, err := open(cmd, args[0], &changes)
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			header, out := m.Header(), cmd.OutOrStdout()
			picked, unmatched := names.Select(header.Tensors, args[1:])
			ties := sync.OnceValue(func() model.Ties { return model.FindTies(header.Tensors) }) // the index finds its own
			weights := sync.OnceValue(func() listing.Weights {
				found, err := listing.FindWeights(cmd.Context(), m.Facts(), header.Tensors, picked)
				if err != nil {
					tell(cmd, err.Error())
				}
				return found
			})
			switch {
			case asJSON && depth > 0:
				err = term.PrintJSON(out, map[string]any{"groups": listing.Groups(header.Tensors, picked, ties(), weights(), depth)})
			case asJSON:
				paths := tree.New(header, nest)
				paths.Facts = *m.Facts()
				more := map[string]any{}
				if m.Facts().Scheme != "" { // the shapes of codes do not add up to it
					more["parameters"] = nil
					if count := listing.Sum(header.Tensors, picked, ties(), weights()).Parameters; count != nil {
						more["parameters"] = count
					}
				}
				err = printIndex(out, paths, header, picked, more)
			case len(picked) == 0 && unmatched != nil: // the error says it all
			case depth > 0:
				groups := listing.Groups(header.Tensors, picked, ties(), weights(), depth)
				err = listing.PrintGroups(out, groups, listing.Sum(header.Tensors, picked, ties(), weights()))
			default:
				err = listing.Print(out, header, picked, ties(), weights(), term.Columns(out))
			}
			if unmatched != nil {
				return explain(args[0], unmatched)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print what __index__.json holds, or the sums of --depth")
	cmd.Flags().BoolVar(&all, "all", false, "list the models under the folder SOURCE")
	cmd.Flags().IntVar(&depth, "depth", 0, "sum by the first `N` segments of each name")
	cmd.Flags().BoolVar(&nest, "nest", false, "with --json, give the paths of mount --nest")
	recipeFlags(cmd, &changes)
	return cmd
}

func printIndex(w io.Writer, paths *tree.Tree, header *tensor.Model, picked []int, more map[string]any) error {
	names := make(map[string]bool, len(picked))
	for _, i := range picked {
		names[header.Tensors[i].Name] = true
	}
	return paths.WriteIndex(w, func(t *tensor.Tensor) bool { return names[t.Name] }, more)
}

func listAll(cmd *cobra.Command, folder string, changes *recipe.Recipe, asJSON bool) error {
	shared := cache.New(cacheDir(cmd), 0)
	defer shared.Close()
	all, err := catalog.Open(cmd.Context(), folder, shared)
	if err != nil {
		return exit.OfOpening(err)
	}
	defer all.Close()
	entries, err := all.Models(cmd.Context())
	if err != nil {
		return exit.Source.Wrap(err)
	}
	models := listing.DescribeModels(cmd.Context(), entries, changes.Opener(load.Options{Shared: shared}))
	if asJSON {
		return term.PrintJSON(cmd.OutOrStdout(), map[string]any{"models": models})
	}
	return listing.PrintModels(cmd.OutOrStdout(), models)
}
