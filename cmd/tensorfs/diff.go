package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/phrase"
	"tensorfs/internal/recipe"
)

type diffCommand struct {
	changes recipe.Recipe
	options diff.Options
	top     int
	asJSON  bool
	png     string
}

func newDiff() *cobra.Command {
	c := diffCommand{changes: recipe.Recipe{IsForDiff: true}}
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
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print the report as JSON")
	cmd.Flags().Float64Var(&c.options.Absolute, "atol", 0, "the absolute tolerance")
	cmd.Flags().Float64Var(&c.options.Relative, "rtol", 0, "the tolerance as a share of B's value")
	cmd.Flags().IntVar(&c.top, "top", 0, "show only the `N` worst rows")
	cmd.Flags().IntVar(&c.options.Depth, "depth", 0, "sum by the first `N` segments of each name")
	cmd.Flags().StringVar(&c.png, "png", "", "draw the error by layer and kind in `FILE`")
	cmd.Flags().BoolVar(&c.options.Metadata, "metadata", false, "compare the metadata too")
	recipeFlags(cmd, &c.changes)
	return cmd
}

func (c *diffCommand) checkFlags(cmd *cobra.Command) error {
	smaller := min(c.options.Absolute, c.options.Relative)
	if smaller < 0 || math.IsNaN(smaller) || math.IsInf(c.options.Relative, 0) {
		return exit.Usage.Errorf("--atol and --rtol take a number of 0 or more")
	}
	return cmp.Or(checkCount(cmd, "depth", c.options.Depth), checkCount(cmd, "top", c.top), checkPNG(c.png))
}

func (c *diffCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.checkFlags(cmd); err != nil {
		return err
	}
	a, err := open(cmd, args[0], &c.changes)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := openAfter(a.Notes(), cmd, args[1], c.changes.ForB())
	if err != nil {
		return err
	}
	defer b.Close()
	if err := c.changes.CheckMatches(a); err != nil {
		return exit.Usage.Wrap(err)
	}
	bar := progressbar.Start(cmd.ErrOrStderr(), "comparing")
	c.options.Progress = bar.Set
	c.options.KeepSums = c.png != ""
	result := report.Diff{Report: diff.Run(cmd.Context(), a, b, c.options), Top: c.top}
	bar.Stop()
	out := cmd.OutOrStdout()
	if c.asJSON {
		err = result.PrintJSON(out)
	} else {
		err = result.Print(out, term.Columns(out))
	}
	for _, note := range result.Notes {
		warn(cmd, note)
	}
	for _, name := range result.Skipped {
		warn(cmd, fmt.Sprintf("skipped %q: it holds no numbers", name))
	}
	warnOfFailures(cmd, result.Failures)
	if c.png != "" {
		title := fmt.Sprintf("A: %s   B: %s", filepath.Base(a.Source()), filepath.Base(b.Source()))
		if err := result.Chart(title).Write(c.png); err != nil {
			return err
		}
	}
	switch { // also on a closed pipe
	case len(result.Failures) > 0:
		return exit.Source.Errorf("%s could not be compared", phrase.Tensors(len(result.Failures)))
	case !result.Equal():
		return errors.New("the models differ")
	}
	return err
}
