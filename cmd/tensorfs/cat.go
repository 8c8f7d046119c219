package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/show"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/recipe"
)

func newCat() *cobra.Command {
	var text, all, asFloat32 bool
	var request show.Request
	var changes recipe.Recipe
	cmd := &cobra.Command{
		Use:   "cat SOURCE [NAME]",
		Short: "Write one tensor's bytes, or print its values",
		Long: `Write the bytes of a tensor's .bin, or with --text print its values as numpy
does. NAME is a tensor's name, NAME/PART, or a path in the mounted tree.
A SOURCE of one tensor, such as a .bin with its sidecar, needs no NAME.

--rows picks from the first axis as Python does: 100:111, 100:, :10, 7 or -1.
--columns picks from the last.`,
		Example: `  tensorfs cat --text model.zt model.norm.weight
  tensorfs cat --text --rows 100:111 model.gguf token_embd.weight
  tensorfs cat --text --rows 7 --columns :16 /mnt/m/lm_head.weight.bin
  tensorfs cat --float32 model.gguf output.weight > output.f32`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			out := cmd.OutOrStdout()
			switch {
			case text && asFloat32:
				return exit.Usage.Errorf("give --text or --float32, not both")
			case all && !text:
				return exit.Usage.Errorf("--all needs --text")
			case !text && term.Columns(out) > 0:
				return exit.Usage.Errorf("not writing binary to a terminal; add --text, or redirect the output")
			}
			m, err := open(cmd, args[0], &changes)
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			var name string
			request.Tensor, name, err = findTensor(m.Header(), args[1:])
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			request.Store = m.Store()
			if isFile(out) { // the reader of a pipe may be using the terminal
				request.Progress = cmd.ErrOrStderr()
			}
			switch {
			case text:
				err = request.Text(cmd.Context(), out, term.Columns(out), all)
			case asFloat32:
				err = request.Float32(cmd.Context(), out)
			default:
				err = request.Bytes(cmd.Context(), out)
			}
			if err != nil {
				return fmt.Errorf("tensor %q: %w", name, err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&text, "text", false, "print the values, cut in the middle past 1,000")
	cmd.Flags().BoolVar(&all, "all", false, "with --text, print every value")
	cmd.Flags().BoolVar(&asFloat32, "float32", false, "write the values as little-endian float32")
	cmd.Flags().Var(&request.Rows, "rows", "only rows A up to, but without, B")
	cmd.Flags().Var(&request.Columns, "columns", "only those positions of the last axis")
	recipeFlags(cmd, &changes)
	return cmd
}

// findTensor returns the tensor that the optional NAME picks, and the name by which messages call it.
func findTensor(header *tensor.Model, name []string) (*tensor.Tensor, string, error) {
	if len(name) > 0 {
		t, err := show.Find(header, name[0])
		return t, name[0], err
	}
	t, err := show.Only(header)
	if err != nil {
		return nil, "", err
	}
	return t, t.Name, nil
}

func isFile(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
