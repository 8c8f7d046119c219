package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/health"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/mount/mounts"
)

func newStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [DIR]",
		Short: "Show the mounts, their counters and recent errors",
		Long: `Show each tensorfs mount with its counters and the reasons for recent errors.
With DIR, show that mount alone, and exit with 1 unless it is live.`,
		Example: `  tensorfs status
  tensorfs status --json /mnt/m`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := chosenMounts(args)
			if err != nil {
				return err
			}
			healths := mounts.Probe(list)
			if asJSON {
				err = term.PrintJSON(cmd.OutOrStdout(), healths)
			} else {
				err = health.Print(cmd.OutOrStdout(), healths)
			}
			if len(args) > 0 && healths[0].State != mounts.Live {
				return fmt.Errorf("%s: the mount is %s", healths[0].Mountpoint, healths[0].State)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with an object for each mount")
	return cmd
}

func chosenMounts(args []string) ([]mounts.Mount, error) {
	if len(args) == 0 {
		return mounts.List()
	}
	mount, err := mounts.Find(args[0])
	return []mounts.Mount{mount}, err
}
