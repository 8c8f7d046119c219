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
	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/transform/recipe"
)

type statsCommand struct {
	changes recipe.Recipe
	asJSON  bool
	png     string
}

func newStats() *cobra.Command {
	var c statsCommand
	cmd := &cobra.Command{
		Use:   "stats SOURCE [GLOB...]",
		Short: "Sum up each tensor's values, and find NaN and Inf",
		Long: `Print each tensor's min, max, mean, standard deviation and histogram, over its
finite values, and count its zeros, NaNs and Infs. A GLOB is as in ls.
Packed codes of a quantised checkpoint have no values; add --dequantize.

The exit status is 1 if there is a NaN or Inf or a GLOB matches nothing, and 3
if a tensor cannot be read.`,
		Example: `  tensorfs stats model.safetensors '*.layers.0.*'
  tensorfs stats --json model.zt | jq '.tensors[] | select(.nan > 0)'
  tensorfs stats --png head.png model.zt lm_head.weight`,
		Args: operands,
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print the rows as JSON")
	cmd.Flags().StringVar(&c.png, "png", "", "draw the one tensor picked as a heat map in `FILE`")
	recipeFlags(cmd, &c.changes)
	return cmd
}

func (c *statsCommand) run(cmd *cobra.Command, args []string) error {
	source := args[0]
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
	all := m.Header().Tensors
	picked, unmatched := names.Select(all, globs)
	switch second := secondSource(unmatched); {
	case second != "":
		return nil, exit.Usage.Errorf("stats takes one model, and %s matches none of its tensors; "+
			"run stats on each model, or compare two with diff", names.ShellWord(second))
	case unmatched != nil && c.png == "":
		return nil, explain(source, unmatched)
	case unmatched != nil:
		return nil, exit.Usage.Wrap(explain(source, unmatched))
	case c.png != "" && len(picked) != 1:
		return nil, exit.Usage.Errorf("--png draws one tensor, not %d; name it after the source", len(picked))
	}
	tensors := make([]*tensor.Tensor, len(picked))
	for i, index := range picked {
		tensors[i] = &all[index]
	}
	return tensors, checkPNG(c.png)
}

func (c *statsCommand) draw(cmd *cobra.Command, m *model.Model, t *tensor.Tensor) error {
	bar := progressbar.Start(cmd.ErrOrStderr(), "drawing")
	defer bar.Stop()
	scanner := scan.New(cmd.Context(), m.Store(), progress.Func(bar.Set).Counter(t.Size()))
	return heatmap.Write(c.png, scanner, stats.Subject(t, m.Facts()))
}

// secondSource returns a GLOB that has matched nothing and looks like a further model, or "".
func secondSource(unmatched error) string {
	globs, _ := errors.AsType[names.Unmatched](unmatched)
	for _, glob := range globs {
		_, err := os.Stat(glob)
		isPath := err == nil || strings.HasSuffix(glob, "/")
		if isPath || remote.IsAddress(glob) || strings.HasPrefix(glob, ollama.Scheme) {
			return remote.Redact(glob)
		}
	}
	return ""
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
