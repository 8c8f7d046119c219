//go:build linux && !portable

package fs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/vfs"
)

// stopTimeout is how long a server whose tree is unmounted may take to stop.
const stopTimeout = 3 * time.Second

// A connection is a mount and the goroutines that answer its requests.
type connection struct {
	server    *fuse.Server
	core      *vfs.FS
	mount     mounts.Mount  // zero if the mount cannot be seen from here
	isForeign bool          // another process has mounted it
	done      chan struct{} // closed when the server has stopped
}

func defaultSettings(options *Options) *fuse.MountOptions {
	return &fuse.MountOptions{
		Name:       "tensorfs",
		AllowOther: options.AllowOther,
		// These flags are for mounting without fusermount3, which reads Options instead.
		DirectMountFlags: unix.MS_NOSUID | unix.MS_NODEV,
		MaxWrite:         requestSize,
		MaxBackground:    backgroundRequests,
		// A pipe cannot carry a whole reply, and a slice of the mapping needs no splice.
		DisableSplice:            true,
		DisableXAttrs:            true,
		ExplicitDataCacheControl: true,
		ExtraCapabilities:        fuse.CAP_DIRECT_IO_ALLOW_MMAP | fuse.CAP_READDIRPLUS_AUTO,
		Logger:                   log.New(io.Discard, "", 0),
	}
}

// connect mounts the core on dir, and returns once it can be read.
func connect(dir string, options *Options, openCore coreOpener) (*connection, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	settings := defaultSettings(options)
	own := serverOptions{owner: fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}}
	if err := applyMountOptions(settings, &own, options.MountOptions); err != nil {
		return nil, err
	}
	if _, isDescriptor := mounts.Descriptor(dir); !isDescriptor {
		if err := checkMountPoint(dir, own.overlay); err != nil {
			return nil, err
		}
	}
	core, err := openCore(vfs.Options{
		Nest: options.Nest, MaxShardSize: options.MaxShardSize,
		Mountpoint: dir, Identity: own.identity, Log: options.ErrorLog,
	}, own.overlay)
	if err != nil {
		return nil, err
	}
	return startServer(core, dir, settings, own)
}

// checkMountPoint also refuses an overlay that the server could reach only
// through its own mount, where it would wait for itself.
func checkMountPoint(dir, overlay string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return unix.ENOTDIR
	}
	if overlay == "" {
		return nil
	}
	from, fromErr := mounts.Resolve(overlay)
	to, toErr := mounts.Resolve(dir)
	if fromErr == nil && toErr == nil && (mounts.Within(from, to) || mounts.Within(to, from)) {
		return fault.Misuse("the overlay %s and the mount point must not lie within each other", overlay)
	}
	return nil
}

// startServer takes over the core, and closes it when the mount ends or fails.
func startServer(core *vfs.FS, dir string, settings *fuse.MountOptions, own serverOptions) (*connection, error) {
	f := newFileSystem(core, own)
	var handlers fuse.RawFileSystem = f
	if own.overlay != "" {
		handlers = newWritableFileSystem(f)
		// The kernel must check who may write, or allow_other would let anyone.
		settings.Options = append(settings.Options, "default_permissions")
		settings.ExtraCapabilities |= fuse.CAP_ATOMIC_O_TRUNC
	} else {
		settings.Options = append(settings.Options, "ro")
		settings.DirectMountFlags |= unix.MS_RDONLY
	}
	settings.FsName = printableName(cmp.Or(settings.FsName, core.Model().Source()))
	settings.PanicHandler = func(cause any) fuse.Status {
		core.Report(".", fault.Bug("the server", cause))
		return fuse.EIO
	}

	server, err := f.device.connect(handlers, dir, settings)
	if err != nil {
		handlers.OnUnmount()
		return nil, err
	}
	c := &connection{server: server, core: core, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		server.Serve()
	}()
	if err := server.WaitMount(); err != nil {
		_ = c.unmount() // the first failure is the one to report
		return nil, err
	}
	if _, isDescriptor := mounts.Descriptor(dir); !isDescriptor {
		c.mount, _ = mounts.Find(dir) // without it, unmount goes by the path alone
	}
	if w, isWritable := handlers.(*writableFileSystem); isWritable && c.mount.Dir != "" {
		w.pin.attach(c.mount.Dir)
	}
	c.isForeign = f.device.isForeign
	return c, nil
}

func (c *connection) notes() []string { return c.core.Model().Notes() }

func (c *connection) wait() { <-c.done }

func (c *connection) unmount() error {
	select {
	case <-c.done:
		return nil
	default:
	}
	if c.mount.Dir != "" && !c.mount.Current() {
		// Someone else has unmounted it, and the folder may hold another mount by now.
		select {
		case <-c.done:
			return nil
		case <-time.After(stopTimeout):
			return fmt.Errorf(
				"cannot unmount %s: the tree was detached and is still in use, "+
					"or was moved or covered by another mount",
				c.mount.Dir)
		}
	}
	unmount := c.server.Unmount
	if c.isForeign {
		unmount = c.unmountForeign
	}
	if err := unmount(); err != nil {
		return fmt.Errorf("cannot unmount: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	c.wait()
	return nil
}

func (c *connection) unmountForeign() error {
	if c.mount.Dir == "" {
		return errors.New("another process has mounted the tree, and only that one knows where")
	}
	return c.mount.Unmount()
}
