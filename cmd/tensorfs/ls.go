package main

import (
	"github.com/spf13/cobra"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/recipe"
	"tensorfs/internal/vfs/tree"
)

type lsCommand struct {
	changes           recipe.Recipe
	asJSON, nest, all bool
	depth             int
}

func newLs() *cobra.Command {
	var c lsCommand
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
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print what __index__.json holds, or the sums of --depth")
	cmd.Flags().BoolVar(&c.all, "all", false, "list the models under the folder SOURCE")
	cmd.Flags().IntVar(&c.depth, "depth", 0, "sum by the first `N` segments of each name")
	cmd.Flags().BoolVar(&c.nest, "nest", false, "with --json, give the paths of mount --nest")
	recipeFlags(cmd, &c.changes)
	return cmd
}

func (c *lsCommand) run(cmd *cobra.Command, args []string) error {
	source, globs := args[0], args[1:]
	if err := checkCount(cmd, "depth", c.depth); err != nil {
		return err
	}
	if c.all && (len(globs) > 0 || c.depth > 0) {
		return exit.Usage.Errorf("--all lists models, and takes neither a GLOB nor --depth")
	} else if c.all {
		return listAll(cmd, source, &c.changes, c.asJSON)
	}
	m, err := open(cmd, source, &c.changes)
	if err != nil {
		return err
	}
	defer m.Close()
	picked, unmatched := names.Select(m.Header().Tensors, globs)
	if c.asJSON || len(picked) > 0 || unmatched == nil { // an empty table would add nothing to the error
		err = c.print(cmd, m, picked)
	}
	if unmatched != nil {
		return explain(source, unmatched)
	}
	return err
}

func (c *lsCommand) print(cmd *cobra.Command, m *model.Model, picked []int) error {
	header := m.Header()
	out := cmd.OutOrStdout()
	if c.asJSON && c.depth == 0 {
		return c.printIndex(cmd, m, picked)
	}
	ties := model.FindTies(header.Tensors)
	weights := findWeights(cmd, m, picked)
	if c.depth == 0 {
		return listing.Print(out, header, picked, ties, weights, term.Columns(out))
	}
	groups := listing.Groups(header.Tensors, picked, ties, weights, c.depth)
	if c.asJSON {
		return term.PrintJSON(out, map[string]any{"groups": groups})
	}
	return listing.PrintGroups(out, groups, listing.Sum(header.Tensors, picked, ties, weights))
}

func findWeights(cmd *cobra.Command, m *model.Model, picked []int) listing.Weights {
	weights, err := listing.FindWeights(cmd.Context(), m.Facts(), m.Header().Tensors, picked)
	if err != nil {
		warn(cmd, err.Error())
	}
	return weights
}

// printIndex prints what a mount's __index__.json holds for the picked tensors.
func (c *lsCommand) printIndex(cmd *cobra.Command, m *model.Model, picked []int) error {
	header := m.Header()
	paths := tree.New(header, c.nest)
	paths.Facts = *m.Facts()
	more := map[string]any{}
	if m.Facts().Scheme != "" { // the shapes of codes do not add up to the number of parameters
		totals := listing.Sum(header.Tensors, picked, model.FindTies(header.Tensors), findWeights(cmd, m, picked))
		more["parameters"] = nil
		if totals.Parameters != nil {
			more["parameters"] = totals.Parameters
		}
	}
	isPicked := make(map[string]bool, len(picked))
	for _, i := range picked {
		isPicked[header.Tensors[i].Name] = true
	}
	return paths.WriteIndex(cmd.OutOrStdout(), func(t *tensor.Tensor) bool { return isPicked[t.Name] }, more)
}

func listAll(cmd *cobra.Command, folder string, changes *recipe.Recipe, asJSON bool) error {
	all := changes.Models(folder, loadOptions(cmd))
	defer all.Cache.Close()
	found, err := findModels(cmd.Context(), all)
	if err != nil {
		return err
	}
	models := listing.DescribeModels(cmd.Context(), found, all.Open)
	if asJSON {
		return term.PrintJSON(cmd.OutOrStdout(), map[string]any{"models": models})
	}
	return listing.PrintModels(cmd.OutOrStdout(), models)
}
