package fs

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/formats"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/vfs/overlay/writable"
)

// How long a server whose tree is unmounted may take to stop.
const stopPatience = 3 * time.Second

// Options change how a model is mounted. The zero value gives the defaults.
type Options struct {
	// Nest makes folders of the dots in tensor names.
	Nest bool
	// AllowOther lets every user read the tree.
	AllowOther bool
	// MountOptions are words as for mount -o, such as "noexec", "fsname=weights" or "page_cache".
	// "writable=DIR" applies the overlay in DIR, and lets programs change the tree into it.
	// An unknown one gives an error that matches [os.ErrInvalid].
	MountOptions []string
	// ErrorLog, if set, is told why a request failed, once for a run of like failures.
	ErrorLog *log.Logger
}

// Server serves one mount.
type Server struct {
	fuse  *fuse.Server
	mount mounts.Mount
	done  chan struct{}
	notes *model.Notes // a slice here would make Server incomparable
}

// Mount mounts m on the folder dir, and returns once the tree can be read.
// m must stay open until the server has stopped. options may be nil.
func Mount(m *formats.Model, dir string, options *Options) (*Server, error) {
	if options == nil {
		options = &Options{}
	}
	server, err := mount((*model.Model)(m), dir, options, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot mount on %s: %w", dir, err)
	}
	return server, nil
}

// mount serves m or, if above is set, what that puts above m's tree.
func mount(m *model.Model, dir string, options *Options, above func(*fileSystem) fuse.RawFileSystem) (*Server, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	settings := &fuse.MountOptions{
		Name:       "tensorfs",
		FsName:     m.Source(),
		AllowOther: options.AllowOther,
		// checkHost chooses between these flags and fusermount3, which reads Options.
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
	own := treeOptions{owner: fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}}
	if err := applyMountOptions(settings, &own, options.MountOptions); err != nil {
		return nil, err
	}
	if err := checkHost(settings); err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, unix.ENOTDIR
	}

	var handlers fuse.RawFileSystem
	var tree *fileSystem
	var notes model.Notes
	switch {
	case above != nil && own.overlay != "":
		return nil, fault.Misuse("a folder of models is mounted read-only")
	case above != nil:
		tree = newFileSystem(m, 1, dir, options.Nest)
		handlers = above(tree)
	case own.overlay == "":
		tree = newFileSystem(m, 0, dir, options.Nest)
		handlers = tree
	default:
		var folder *writable.Folder
		if folder, notes, err = openOverlay(m, own.overlay, dir, options.Nest); err != nil {
			return nil, err
		}
		tree = newFileSystem(m, 1, dir, options.Nest)
		// The kernel must check who may write, or allow_other would let anyone.
		handlers, settings.Options = newWrites(tree, folder), append(settings.Options, "default_permissions")
		settings.ExtraCapabilities |= fuse.CAP_ATOMIC_O_TRUNC
	}
	if own.overlay == "" {
		settings.Options, settings.DirectMountFlags = append(settings.Options, "ro"), settings.DirectMountFlags|unix.MS_RDONLY
	}
	tree.treeOptions, tree.journal.log = own, options.ErrorLog
	settings.PanicHandler = func(cause any) fuse.Status {
		return tree.journal.fail(".", fault.Bug("the server", cause))
	}
	// A cache that cannot be used matters only to the parts that need it.
	if err := m.Cache().Tidy(); err != nil {
		tree.journal.fail(".", err)
	}
	connection, err := tree.device.connect(handlers, dir, settings)
	if err != nil {
		handlers.OnUnmount()
		return nil, explainRefusal(err, dir)
	}
	server := &Server{fuse: connection, done: make(chan struct{}), notes: &notes}
	go func() {
		defer close(server.done)
		connection.Serve()
	}()
	if err := connection.WaitMount(); err != nil {
		_ = server.Unmount() // the first failure is the one to tell
		return nil, err
	}
	server.mount, _ = mounts.Find(dir) // without it, Unmount goes by the path alone
	return server, nil
}

// openOverlay refuses one that the server could reach only through its own mount, where it would wait for itself.
func openOverlay(m *model.Model, overlay, dir string, nest bool) (*writable.Folder, model.Notes, error) {
	from, fromErr := mounts.Resolve(overlay)
	to, toErr := mounts.Resolve(dir)
	if fromErr == nil && toErr == nil && (mounts.Within(from, to) || mounts.Within(to, from)) {
		return nil, nil, fault.Misuse("the overlay %s and the mount point must not lie within each other", overlay)
	}
	return writable.Open(context.Background(), m, overlay, nest)
}

// Notes returns what the user should be told about the mount, such as that its overlay was made on another model.
func (s *Server) Notes() []string { return slices.Clone(*s.notes) }

// Wait returns once the tree has been unmounted, by anyone, and its last file closed.
func (s *Server) Wait() { <-s.done }

// Unmount unmounts the tree and waits for the server to stop.
// It fails, and the server goes on, while a file of the tree is in use or another mount covers it.
func (s *Server) Unmount() error {
	select {
	case <-s.done:
		return nil
	default:
	}
	if s.mount.Dir != "" && !s.mount.Current() {
		// Someone else was quicker, and the folder may hold another mount by now.
		select {
		case <-s.done:
			return nil
		case <-time.After(stopPatience):
			return fmt.Errorf("cannot unmount %s: the tree was detached and is still in use, or was moved or covered by another mount", s.mount.Dir)
		}
	}
	if err := s.fuse.Unmount(); err != nil {
		return fmt.Errorf("cannot unmount: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	s.Wait()
	return nil
}
