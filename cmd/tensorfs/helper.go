package main

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// isHelperCall recognises `SOURCE DIR -o OPTIONS`, which is how mount.fuse3 runs a filesystem.
// A bare word that names no file is a mistyped command, and one that names a command is that command.
func isHelperCall(args []string) bool {
	if len(args) != 4 || args[2] != "-o" || strings.HasPrefix(args[0], "-") {
		return false
	}
	if strings.ContainsAny(args[0], "./") {
		return true
	}
	root := newRoot(nil)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	if cmd, _, _ := root.Find(args[:1]); cmd != root {
		return false
	}
	_, err := os.Lstat(args[0])
	return err == nil
}

// adoptHelperCall returns the mount command for a helper call, and restores the environment that mount(8) withholds.
func adoptHelperCall(args []string) []string {
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
	}
	_ = os.Setenv("HOME", ownHome(os.Getenv("HOME")))
	return []string{"mount", "-o", args[3], "--", args[0], args[1]}
}

// ownHome returns home if it is this user's: mount.fuse3 fills in /root for anyone.
func ownHome(home string) string {
	var stat syscall.Stat_t
	if syscall.Stat(home, &stat) == nil && int(stat.Uid) == os.Geteuid() {
		return home
	}
	if account, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return account.HomeDir
	}
	return home
}
