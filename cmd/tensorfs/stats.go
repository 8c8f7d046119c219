package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/heatmap"
	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/stats"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
	"tensorfs/internal/progress"
	"tensorfs/internal/recipe"
	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
)

type statsCommand struct {
	changes     recipe.Recipe
	asJSON, all bool
	png         string
}

func newStats() *cobra.Command {
	var c statsCommand
	cmd := &cobra.Command{
		Use:   "stats SOURCE [GLOB...]",
		Short: "Sum up each tensor's values, and find NaN and Inf",
		Long: `Print each tensor's min, max, mean, standard deviation and histogram, over its
finite values, and count its zeros, NaNs and Infs. A GLOB is as in ls.
Packed codes of a quantised checkpoint have no values; add --dequantize.

With --all, SOURCE is a folder of models, such as the steps of a run. Each gets
one row, and the first with a NaN or Inf is named.

The exit status is 1 if there is a NaN or Inf or a GLOB matches nothing, and 3
if a tensor or a model cannot be read.`,
		Example: `  tensorfs stats model.safetensors '*.layers.0.*'
  tensorfs stats --json model.zt | jq '.tensors[] | select(.nan > 0)'
  tensorfs stats --all runs/exp7
  tensorfs stats --png head.png model.zt lm_head.weight`,
		Args: operands,
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print the rows as JSON")
	cmd.Flags().BoolVar(&c.all, "all", false, "look for NaN and Inf in each model under SOURCE")
	cmd.Flags().StringVar(&c.png, "png", "", "draw the one tensor picked as a heat map in `FILE`")
	recipeFlags(cmd, &c.changes)
	return cmd
}

func (c *statsCommand) run(cmd *cobra.Command, args []string) error {
	source := args[0]
	if c.all {
		return c.runAll(cmd, source, args[1:])
	}
	m, err := open(cmd, source, &c.changes)
	if err != nil {
		return err
	}
	defer m.Close()
	tensors, err := c.pick(m, source, args[1:])
	if err != nil {
		return err
	}
	bar := progressbar.Start(cmd.ErrOrStderr(), "reading")
	result := stats.Run(cmd.Context(), m, tensors, bar.Set)
	bar.Stop()

	var printErr error
	if out := cmd.OutOrStdout(); c.asJSON {
		printErr = term.PrintJSON(out, result)
	} else {
		printErr = report.PrintStats(out, result, term.Columns(out))
	}
	verdict := judgeStats(cmd, source, result)
	if c.png != "" && len(result.Unreadable) == 0 {
		if err := c.draw(cmd, m, tensors[0]); err != nil {
			return err
		}
	}
	return cmp.Or(verdict, printErr) // the verdict stands also on a closed pipe
}

// pick returns the tensors that match the globs.
func (c *statsCommand) pick(m *model.Model, source string, globs []string) ([]*tensor.Tensor, error) {
	tensors, unmatched := selectTensors(m, globs)
	switch {
	case unmatched != nil && c.png == "":
		return nil, explainUnmatched(source, unmatched)
	case unmatched != nil:
		return nil, exit.Usage.Wrap(explainUnmatched(source, unmatched))
	case c.png != "" && len(tensors) != 1:
		return nil, exit.Usage.Errorf("--png draws one tensor, not %d; name it after the source", len(tensors))
	}
	return tensors, checkPNG(c.png)
}

// selectTensors returns the tensors that match any of the globs, in natural order, and the globs that match none.
func selectTensors(m *model.Model, globs []string) ([]*tensor.Tensor, names.Unmatched) {
	all := m.Header().Tensors
	picked, err := names.Select(all, globs)
	tensors := make([]*tensor.Tensor, len(picked))
	for i, index := range picked {
		tensors[i] = &all[index]
	}
	unmatched, _ := errors.AsType[names.Unmatched](err)
	return tensors, unmatched
}

func (c *statsCommand) draw(cmd *cobra.Command, m *model.Model, t *tensor.Tensor) error {
	bar := progressbar.Start(cmd.ErrOrStderr(), "drawing")
	defer bar.Stop()
	scanner := scan.New(cmd.Context(), m.Store(), progress.Func(bar.Set).Counter(t.Size()))
	return heatmap.Write(c.png, scanner, stats.Subject(t, m.Facts()))
}

// explainUnmatched calls a glob wrong usage if it looks like a further model.
func explainUnmatched(source string, globs names.Unmatched) error {
	for _, glob := range globs {
		_, err := os.Stat(glob)
		isPath := err == nil || strings.HasSuffix(glob, "/")
		if isPath || remote.IsAddress(glob) || strings.HasPrefix(glob, ollama.Scheme) {
			return exit.Usage.Errorf("stats takes one SOURCE, and %s matches none of its tensors; "+
				"give --all and a folder for many models, or compare two with diff",
				names.ShellWord(remote.Redact(glob)))
		}
	}
	return explain(source, globs)
}

// judgeStats names the tensors that got no row, and returns the error that sets the exit status.
func judgeStats(cmd *cobra.Command, source string, result *stats.Report) error {
	warnOfFailures(cmd, slices.Concat(result.NotNumbers, result.Unreadable))
	if n := len(result.Unreadable); n > 0 {
		return exit.Source.Errorf("%s: %s could not be read", source, phrase.Tensors(n))
	}
	if nonFinite := len(result.NonFinite()); nonFinite > 0 {
		return fmt.Errorf("%s: NaN or Inf in %s", source, phrase.Tensors(nonFinite))
	}
	return nil
}
