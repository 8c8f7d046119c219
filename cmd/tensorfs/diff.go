package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/diff"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/names"
	"tensorfs/internal/transform/recipe"
)

func newDiff() *cobra.Command {
	var asJSON bool
	var renames []string
	var options diff.Options
	var changes recipe.Recipe
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Show what differs between two models, and by how much",
		Long: `Compare two models, in any formats. It lists the tensors that were added,
removed, reshaped or retyped, and those whose values changed, worst first.

Values are equal if |a-b| <= atol + rtol*|b|, or if both are NaN. A new dtype is
a difference even if the values agree. The exit status is 0 if the models are
equal, 1 if they differ, and 3 if something cannot be read.`,
		Example: `  tensorfs diff base.safetensors tuned.safetensors
  tensorfs diff --atol 1e-6 --rename '^module\.=' model.pt model.zt`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if least := min(options.Absolute, options.Relative); least < 0 || math.IsNaN(least) || math.IsInf(options.Relative, 0) {
				return exit.Usage.Wrap(errors.New("--atol and --rtol take a number of 0 or more"))
			}
			for _, text := range renames {
				rename, err := names.ParseRename(text)
				if err != nil {
					return exit.Usage.Wrap(fmt.Errorf("--rename %q: %w", text, err))
				}
				options.Renames = append(options.Renames, rename)
			}
			return runDiff(cmd, args[0], args[1], &changes, options, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().Float64Var(&options.Absolute, "atol", 0, "the absolute tolerance")
	cmd.Flags().Float64Var(&options.Relative, "rtol", 0, "the tolerance as a share of B's value")
	cmd.Flags().StringArrayVar(&renames, "rename", nil, "rewrite A's names by `REGEXP=TEXT`; may be repeated")
	recipeFlags(cmd, &changes)
	return cmd
}

func runDiff(cmd *cobra.Command, sourceA, sourceB string, changes *recipe.Recipe, options diff.Options, asJSON bool) error {
	a, err := open(cmd, sourceA, changes)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := open(cmd, sourceB, changes.ForB())
	if err != nil {
		return err
	}
	defer b.Close()
	options.Progress = cmd.ErrOrStderr()
	report, out := diff.Run(cmd.Context(), a.Store(), a.Header(), b.Header(), options), cmd.OutOrStdout()
	if asJSON {
		err = report.PrintJSON(out)
	} else {
		err = report.Print(out, term.Columns(out))
	}
	if report.Hint != "" {
		tell(cmd, "names differ by a prefix; add --rename "+names.ShellWord(report.Hint))
	}
	for _, name := range report.Skipped {
		tell(cmd, fmt.Sprintf("skipped %q: it holds no numbers", name))
	}
	for _, failure := range report.Failures {
		tell(cmd, failure.Error())
	}
	switch { // also on a closed pipe
	case len(report.Failures) > 0:
		return exit.Source.Wrap(fmt.Errorf("%s could not be compared", term.Count(len(report.Failures), "tensor", "tensors")))
	case !report.Equal():
		return errors.New("the models differ")
	}
	return err
}
