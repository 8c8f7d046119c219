// Command tensorfs mounts a model file as a directory of raw tensors.
package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/daemon"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/source/remote"
)

// version is set by -ldflags "-X main.version=1.2.3".
var version string

// mountGroup is the title under which --help lists the commands that need FUSE.
const mountGroup = "Mount:"

func main() {
	// A closed pipe is to be an error, not a signal that kills a server and leaves its mount.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ownsProcess = true
	go func() { exitProcess(int(run(hideSecrets(), os.Stdout, os.Stderr))) }()
	select {} // the main thread only takes signals
}

// Linux gives a signal to the main thread, even if that waits for a disk that does not answer. The signal is then
// not handled, and neither is a second one. So the main goroutine keeps that thread, and the command runs on others.
func init() { runtime.LockOSThread() }

func run(args []string, stdout, stderr io.Writer) exit.Status {
	if isHelperCall(args) {
		args = adoptHelperCall(args)
	}
	root := newRoot(args)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	understood := false
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		understood = true
		prepareProcess(cmd)
		remote.OnWait(func(message string) { warn(cmd, message) })
	}

	cmd, err := root.ExecuteC()
	if err == nil || isClosedPipe(err, stdout) {
		return exit.OK
	}
	if !understood {
		err = exit.Usage.Wrap(err)
	}
	warn(cmd, err.Error())
	switch status := exit.Of(err); {
	case status == exit.Usage:
		cmd.PrintErrf("Run `%s --help` for usage.\n", cmd.CommandPath())
	case status == exit.Mount && cmd.Name() == "mount" && !errors.Is(err, daemon.ErrInterrupted):
		cmd.PrintErrf("These commands work without FUSE: %s.\n", strings.Join(commandsWithoutFUSE(root), ", "))
	}
	return exit.Of(err)
}

// isClosedPipe reports whether err says that the reader of standard output has gone, as with `| head`.
// A server's connection can fail with EPIPE too, so the errno alone does not tell.
func isClosedPipe(err error, stdout io.Writer) bool {
	file, isFile := stdout.(*os.File)
	failed, hasPath := errors.AsType[*os.PathError](err)
	return isFile && hasPath && failed.Op == "write" && failed.Path == file.Name() && errors.Is(failed, syscall.EPIPE)
}

func commandsWithoutFUSE(root *cobra.Command) (commands []string) {
	for _, cmd := range root.Commands() {
		if cmd.GroupID != "" && cmd.GroupID != mountGroup {
			commands = append(commands, cmd.Name())
		}
	}
	return commands
}

func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "tensorfs",
		Short: "Mount a model file as a directory of raw tensors",
		Long: `tensorfs mounts a model as a directory. Each tensor is NAME.bin, its raw
little-endian bytes in C order, beside NAME.json, its dtype and shape. Flags
such as --dequantize and --lora show the model that a checkpoint stands for,
computed as it is read.

Exit status: 0 done, 1 a failed check, 2 wrong usage, 3 the source cannot be
read as a model, 4 mounting or unmounting failed.`,
		Example: `  tensorfs ls model.safetensors
  tensorfs mount model.zt /mnt/m
  cat /mnt/m/model.norm.weight.json
  tensorfs unmount /mnt/m`,
		Version:                    buildVersion(),
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
		Args:                       cobra.ArbitraryArgs,
		RunE:                       needCommand,
	}
	root.PersistentFlags().Var(new(dirFlag), "cache-dir", "the cache's folder (default ~/.cache/tensorfs)")
	groupFlags(root)
	root.SetFlagErrorFunc(suggestFlag)
	root.SetVersionTemplate("tensorfs {{.Version}}\n")
	addGroup(root, mountGroup, newMount(args), newUnmount(), newStatus())
	addGroup(root, "Look inside, without a mount:", newLs(), newCat(), newMeta(), newStats(), newDiff(), newVerify())
	addGroup(root, "Serve, without FUSE:", newServe())
	addGroup(root, "Write and tidy:", newConvert(), newCache())
	return root
}

func needCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		var names []string
		for _, cmd := range root.Commands() {
			names = append(names, cmd.Name())
		}
		return exit.Usage.Errorf("give a command: %s", strings.Join(names, ", "))
	}
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		return exit.Usage.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return exit.Usage.Errorf("unknown command %q", args[0])
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
