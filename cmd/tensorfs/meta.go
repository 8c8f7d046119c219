package main

import (
	"io"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/names"
	"tensorfs/internal/recipe"
	"tensorfs/internal/write/jsontext"
)

func newMeta() *cobra.Command {
	var changes recipe.Recipe
	cmd := &cobra.Command{
		Use:   "meta SOURCE [KEY]",
		Short: "Print a model's metadata, or one value of it",
		Long: `Print what __metadata__.json holds. With a KEY, print that value: text as it is,
with nothing added, and all else as JSON.`,
		Example: `  tensorfs meta model.gguf | jq keys
  tensorfs meta model.gguf tokenizer.chat_template > template.jinja`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := open(cmd, args[0], &changes)
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			var value any = m.Header().Metadata
			if len(args) > 1 {
				if value, err = names.FindKey(m.Header().Metadata, args[1]); err != nil {
					return exit.Usage.Errorf("%s: %w", args[0], err)
				}
			}
			out := cmd.OutOrStdout()
			text, isText := value.(string)
			if !isText {
				text = string(jsontext.Document(value))
			} else if term.Columns(out) > 0 {
				text = term.SafeLines(text)
			}
			_, err = io.WriteString(out, text)
			return err
		},
	}
	recipeFlags(cmd, &changes)
	return cmd
}
