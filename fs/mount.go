package fs

import (
	"cmp"
	"context"
	"fmt"
	"log"

	"tensorfs/formats"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/vfs"
)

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
	// MaxShardSize, unless it is 0, cuts the safetensors view into shards of that many bytes of data.
	MaxShardSize int64
	// ErrorLog, if set, is told why a request failed, once for a run of like failures.
	ErrorLog *log.Logger
}

// Server serves one mount.
type Server struct {
	connection *connection
}

// A coreOpener makes the file system that is to be mounted. overlay is the folder of "writable=DIR", or "".
type coreOpener func(options vfs.Options, overlay string) (*vfs.FS, error)

// Mount mounts m on the folder dir, and returns once the tree can be read.
// m must stay open until the server has stopped. options may be nil.
//
// dir may also be "/dev/fd/N", a descriptor of /dev/fuse that another process has mounted.
func Mount(m *formats.Model, dir string, options *Options) (*Server, error) {
	source := (*model.Model)(m)
	return mount(dir, options, func(options vfs.Options, overlay string) (*vfs.FS, error) {
		if overlay == "" {
			return vfs.New(source, options), nil
		}
		return vfs.NewWritable(context.Background(), source, overlay, options)
	})
}

// MountAll mounts every model under folder on dir, read-only, each as a tree of its own, and follows the
// folder as it changes. A model is opened with modelOptions and flags, as by [formats.OpenWith], when it is
// first entered. Either options may be nil.
func MountAll(
	ctx context.Context, folder, dir string, options *Options, modelOptions *formats.Options, flags ...string,
) (*Server, error) {
	changes, err := recipe.Parse(flags)
	if err == nil {
		changes, err = changes.Anchored()
	}
	if err != nil {
		return nil, err
	}
	modelOptions = cmp.Or(modelOptions, &formats.Options{})
	models := changes.Models(folder, load.Options{
		CacheDir: modelOptions.CacheDir, CacheSize: modelOptions.CacheSize,
		NoVerify: modelOptions.NoVerify, NoMmap: modelOptions.NoMmap,
	})
	models.IsOwnRequest = isOwnRequest
	return mount(dir, options, func(options vfs.Options, overlay string) (*vfs.FS, error) {
		if overlay != "" {
			return nil, fault.Misuse("a folder of models is mounted read-only")
		}
		return vfs.NewAll(ctx, models, options)
	})
}

func mount(dir string, options *Options, openCore coreOpener) (*Server, error) {
	connection, err := connect(dir, cmp.Or(options, &Options{}), openCore)
	if err != nil {
		return nil, fmt.Errorf("cannot mount on %s: %w", dir, err)
	}
	return &Server{connection: connection}, nil
}

// Notes returns what the user should be told about how the mounted model was read.
func (s *Server) Notes() []string { return s.connection.notes() }

// Wait returns once the tree has been unmounted, by anyone, and its last file closed.
func (s *Server) Wait() { s.connection.wait() }

// Unmount unmounts the tree and waits for the server to stop.
// It fails, and the server goes on, while a file of the tree is in use or another mount covers it.
func (s *Server) Unmount() error { return s.connection.unmount() }
