//go:build linux && !portable

package fs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// serverOptions are the mount options that the server acts on, and not the kernel.
type serverOptions struct {
	owner     fuse.Owner
	overlay   string // where writes go, if the mount takes them
	identity  string // for status.json; the command sets it, to recognise its own mount later
	pageCache bool   // never use direct I/O
}

// applyMountOptions takes the words of mount -o. It passes on only those that
// it knows, as a wrong one makes the kernel refuse with no more than EINVAL.
func applyMountOptions(settings *fuse.MountOptions, own *serverOptions, words []string) error {
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		if strings.HasPrefix(strings.ToLower(key), "x-") {
			continue // meant for systemd and the like
		}
		switch key {
		case "uid", "gid":
			id, err := strconv.ParseUint(value, 10, 32)
			if err != nil {
				return fmt.Errorf("%w: mount option %q needs a number", os.ErrInvalid, word)
			}
			if key == "uid" {
				own.owner.Uid = uint32(id)
			} else {
				own.owner.Gid = uint32(id)
			}
		case "allow_other":
			settings.AllowOther = true
		case "page_cache", "page-cache":
			own.pageCache = true
		case "writable":
			if value == "" {
				return fmt.Errorf("%w: mount option %q needs the overlay's folder", os.ErrInvalid, word)
			}
			own.overlay = value
		case "identity":
			own.identity = value
		case "fsname":
			settings.FsName = value
		case "nodev", "nosuid", "noexec", "exec", "default_permissions",
			"context", "fscontext", "defcontext", "rootcontext":
			settings.Options = append(settings.Options, word)
		case "noatime":
			settings.DirectMountFlags |= unix.MS_NOATIME
		case "", "ro", "defaults", "async", "atime", "relatime", "nodiratime", "strictatime", "lazytime",
			"sync", "nosymfollow", "auto", "noauto", "nofail", "user", "users", "nouser", "owner", "group",
			"comment", "_netdev":
			// These are the default, or are meant for mount(8).
		case "rw", "dev", "suid":
			// mount(8) adds these unasked. Only "writable" lets programs write, and the tree has no such files.
		case "auto_unmount":
			return fmt.Errorf("%w: %q is not supported; `tensorfs unmount` clears a mount whose server died",
				os.ErrInvalid, word)
		default:
			return fmt.Errorf("%w: unknown mount option %q", os.ErrInvalid, word)
		}
	}
	return nil
}

// printableName replaces control characters in a name for the mount table, from where it gets onto terminals.
func printableName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, name)
}
