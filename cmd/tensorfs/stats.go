package main

import (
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
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/cli/stats"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/names"
	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/transform/recipe"
)

func newStats() *cobra.Command {
	var asJSON bool
	var png string
	var changes recipe.Recipe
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
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := open(cmd, args[0], &changes)
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			all, out := m.Header().Tensors, cmd.OutOrStdout()
			picked, unmatched := names.Select(all, args[1:])
			switch second := secondSource(unmatched); {
			case second != "":
				return exit.Usage.Errorf("stats takes one model, and %s matches none of its tensors; "+
					"run stats on each model, or compare two with diff", names.ShellWord(second))
			case unmatched != nil && png == "":
				return explain(args[0], unmatched)
			case unmatched != nil:
				return exit.Usage.Wrap(explain(args[0], unmatched))
			case png != "" && len(picked) != 1:
				return exit.Usage.Errorf("--png draws one tensor, not %d; name it after the source", len(picked))
			}
			if err := checkPNG(png); err != nil {
				return err
			}
			var size int64
			tensors := make([]*tensor.Tensor, len(picked))
			for i, index := range picked {
				tensors[i] = &all[index]
				size += tensors[i].Size()
			}
			bar := progress.Start(cmd.ErrOrStderr(), "reading", size)
			report := stats.Run(scan.New(cmd.Context(), m.Store(), bar.Add), tensors, m.Facts())
			bar.Stop()
			if asJSON {
				err = term.PrintJSON(out, report)
			} else {
				err = report.Print(out, term.Columns(out))
			}
			verdict := judgeStats(cmd, args[0], report)
			if png != "" && len(report.Unreadable) == 0 {
				bar = progress.Start(cmd.ErrOrStderr(), "drawing", size)
				defer bar.Stop()
				if err := heatmap.Write(png, scan.New(cmd.Context(), m.Store(), bar.Add), stats.Subject(tensors[0], m.Facts())); err != nil {
					return err
				}
			}
			if verdict != nil { // also on a closed pipe
				return verdict
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the rows as JSON")
	cmd.Flags().StringVar(&png, "png", "", "draw the one tensor picked as a heat map in `FILE`")
	recipeFlags(cmd, &changes)
	return cmd
}

// secondSource returns a GLOB that has matched nothing and looks like a further model, or "".
func secondSource(unmatched error) string {
	globs, _ := errors.AsType[names.Unmatched](unmatched)
	for _, glob := range globs {
		_, err := os.Stat(glob)
		if err == nil || strings.HasSuffix(glob, "/") || remote.IsAddress(glob) || strings.HasPrefix(glob, ollama.Scheme) {
			return remote.Redact(glob)
		}
	}
	return ""
}

// judgeStats names the tensors that got no row, and returns the error that sets the exit status.
func judgeStats(cmd *cobra.Command, source string, report *stats.Report) error {
	tellFailures(cmd, slices.Concat(report.NotNumbers, report.Unreadable))
	if n := len(report.Unreadable); n > 0 {
		return exit.Source.Errorf("%s: %s could not be read", source, term.Count(n, "tensor", "tensors"))
	}
	nonFinite := 0
	for _, row := range report.Rows {
		if row.NaN+row.Inf > 0 {
			nonFinite++
		}
	}
	if nonFinite > 0 {
		return fmt.Errorf("%s: NaN or Inf in %s", source, term.Count(nonFinite, "tensor", "tensors"))
	}
	return nil
}
