package main

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"tensorfs/cache"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
)

// ownsProcess is set by main. Tests call run in their own process, whose settings a command must leave alone.
var ownsProcess bool

// exitLock is taken by whoever ends the process. A command that fails because a signal has removed its cache
// must still end by that signal.
var exitLock sync.Mutex

// exitProcess removes a temporary cache, and ends the process.
func exitProcess(status int) {
	exitLock.Lock()
	cache.RemoveTemporary()
	sys.EndWatches()
	os.Exit(status)
}

// prepareProcess makes the settings for cmd that hold for the whole process.
func prepareProcess(cmd *cobra.Command) {
	if !ownsProcess {
		return
	}
	switch cmd.Name() {
	case "mount", "serve", "convert": // these catch the stop signals, and return to main
		return
	case "ls", "meta":
		source.ReadOnlyHeaders()
	}
	cleanUpOnSignal()
}

// cleanUpOnSignal removes a temporary cache before a stop signal ends the process.
func cleanUpOnSignal() {
	signals := slices.DeleteFunc(stopSignals(false), signal.Ignored)
	if len(signals) == 0 {
		return
	}
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	go func() {
		stop := <-received
		signal.Stop(received)
		exitLock.Lock() // never unlocked
		cache.RemoveTemporary()
		_ = syscall.Kill(os.Getpid(), stop.(syscall.Signal))
	}()
}

// stopSignals returns the signals on which a command cleans up and ends.
func stopSignals(detached bool) []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if detached || !signal.Ignored(syscall.SIGHUP) { // nohup means what it says
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}
