package fs

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// applyMountOptions takes the words of mount -o. It passes on only those that
// it knows, as a wrong one makes the kernel refuse with no more than EINVAL.
func applyMountOptions(settings *fuse.MountOptions, words []string) error {
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		switch key {
		case "allow_other":
			settings.AllowOther = true
		case "fsname":
			settings.FsName = value
		case "nodev", "nosuid", "noexec", "exec", "default_permissions",
			"context", "fscontext", "defcontext", "rootcontext":
			settings.Options = append(settings.Options, word)
		case "noatime":
			settings.DirectMountFlags |= unix.MS_NOATIME
		case "", "ro", "defaults", "async", "atime", "relatime", "nodiratime", "auto", "noauto", "nofail", "user", "users", "_netdev":
			// So by default, or meant for mount(8).
		case "rw", "dev", "suid":
			// mount(8) adds these unasked. The tree stays read-only, and has no such files.
		case "auto_unmount":
			return fmt.Errorf("%w: %q is not supported; `tensorfs unmount` clears a mount whose server died", os.ErrInvalid, word)
		default:
			return fmt.Errorf("%w: unknown mount option %q", os.ErrInvalid, word)
		}
	}
	// The name ends up in the mount table, and so on terminals.
	settings.FsName = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, settings.FsName)
	return nil
}
