package main

import (
	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/sys"
)

func newUnmount() *cobra.Command {
	var lazy bool
	cmd := &cobra.Command{
		Use:     "unmount DIR",
		Aliases: []string{"umount"},
		Short:   "Unmount a model",
		Long: `Unmount the model on DIR, also if its server was killed. DIR is removed if
mounting created it. A mount whose server does not answer is unmounted by force.`,
		Example: `  tensorfs unmount /mnt/m
  tensorfs unmount --lazy /mnt/m`,
		Args: operands,
		RunE: func(_ *cobra.Command, args []string) error {
			if !sys.CanMount {
				return exit.Mount.Wrap(sys.ErrNeedsLinux)
			}
			return exit.Mount.Wrap(mounts.Unmount(args[0], lazy))
		},
	}
	cmd.Flags().BoolVarP(&lazy, "lazy", "l", false, "unmount even if busy; open files stay readable until closed")
	return cmd
}
