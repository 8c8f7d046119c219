package main

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
)

// checkCount refuses a number below 1 for a flag that was given.
func checkCount(cmd *cobra.Command, flag string, n int) error {
	if cmd.Flags().Changed(flag) && n < 1 {
		return exit.Usage.Errorf("--%s must be 1 or more, not %d", flag, n)
	}
	return nil
}

// checkPNG requires the ending .png for the file of --png, so that a slip cannot replace the model.
func checkPNG(path string) error {
	if path != "" && !strings.EqualFold(filepath.Ext(path), ".png") {
		return exit.Usage.Errorf("--png needs a file name that ends in .png, not %q", path)
	}
	return nil
}
