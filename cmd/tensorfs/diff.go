package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/diff"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/transform/recipe"
)

func newDiff() *cobra.Command {
	var asJSON bool
	var png string
	var options diff.Options
	changes := recipe.Recipe{IsForDiff: true}
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Show what differs between two models, and by how much",
		Long: `Compare two models, in any formats. It lists the tensors that were added,
removed, reshaped or retyped, and those whose values changed, worst first.

Values are equal if |a-b| <= atol + rtol*|b|, or if both are NaN. A new dtype is
a difference even if the values agree. The exit status is 0 if the models are
equal, 1 if they differ, and 3 if something cannot be read.`,
		Example: `  tensorfs diff base.safetensors tuned.safetensors
  tensorfs diff --atol 1e-6 --rename '^module\.=' model.pt model.zt
  tensorfs diff base/ model-Q4_K_M.gguf --hf-names --depth 3 --top 5
  tensorfs diff base/ model-FP8/ --dequantize --png error.png`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if least := min(options.Absolute, options.Relative); least < 0 || math.IsNaN(least) || math.IsInf(options.Relative, 0) {
				return exit.Usage.Errorf("--atol and --rtol take a number of 0 or more")
			}
			if err := cmp.Or(checkCount(cmd, "depth", options.Depth), checkCount(cmd, "top", options.Top), checkPNG(png)); err != nil {
				return err
			}
			return runDiff(cmd, args[0], args[1], &changes, options, asJSON, png)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().Float64Var(&options.Absolute, "atol", 0, "the absolute tolerance")
	cmd.Flags().Float64Var(&options.Relative, "rtol", 0, "the tolerance as a share of B's value")
	cmd.Flags().IntVar(&options.Top, "top", 0, "show only the `N` worst rows")
	cmd.Flags().IntVar(&options.Depth, "depth", 0, "sum by the first `N` segments of each name")
	cmd.Flags().StringVar(&png, "png", "", "draw the error by layer and kind in `FILE`")
	cmd.Flags().BoolVar(&options.Metadata, "metadata", false, "compare the metadata too")
	recipeFlags(cmd, &changes)
	return cmd
}

func runDiff(cmd *cobra.Command, sourceA, sourceB string, changes *recipe.Recipe, options diff.Options, asJSON bool, png string) error {
	a, err := open(cmd, sourceA, changes)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := openAfter(a.Notes(), cmd, sourceB, changes.ForB())
	if err != nil {
		return err
	}
	defer b.Close()
	if err := changes.CheckMatches(a); err != nil {
		return exit.Usage.Wrap(err)
	}
	options.Progress, options.Chart = cmd.ErrOrStderr(), png != ""
	report, out := diff.Run(cmd.Context(), a, b, options), cmd.OutOrStdout()
	if asJSON {
		err = report.PrintJSON(out)
	} else {
		err = report.Print(out, term.Columns(out))
	}
	for _, note := range report.Notes {
		tell(cmd, note)
	}
	for _, name := range report.Skipped {
		tell(cmd, fmt.Sprintf("skipped %q: it holds no numbers", name))
	}
	tellFailures(cmd, report.Failures)
	if png != "" {
		title := fmt.Sprintf("A: %s   B: %s", filepath.Base(a.Source()), filepath.Base(b.Source()))
		if err := report.Chart(title).Write(png); err != nil {
			return err
		}
	}
	switch { // also on a closed pipe
	case len(report.Failures) > 0:
		return exit.Source.Errorf("%s could not be compared", term.Count(len(report.Failures), "tensor", "tensors"))
	case !report.Equal():
		return errors.New("the models differ")
	}
	return err
}
