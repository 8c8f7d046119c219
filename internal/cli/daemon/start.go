package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"tensorfs/cache"
	"tensorfs/formats"
	"tensorfs/formats/tensor"
	"tensorfs/fs"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/model"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/catalog"
)

// started is a mount that is being served. After a failure it has only its point, if that was claimed.
type started struct {
	point  *mounts.Point
	server *fs.Server
	ready  Ready
	close  func()
}

func mountOne(ctx context.Context, config Config) (s started, err error) {
	m, err := open(ctx, config)
	if err != nil {
		return s, err
	}
	header := m.Header()
	collectAfterOpening(len(header.Tensors))
	s.close = func() { _ = m.Close() }
	s.ready = Ready{Source: m.Source(), Format: listing.Format(header), Tensors: len(header.Tensors)}
	s.ready.Notes = notes(m)
	content, err := catalog.ContentOf(m)
	if err == nil {
		err = s.claim(&config, identityOf(config, m.Source(), content[:]))
	}
	if err == nil {
		s.server, err = fs.Mount((*formats.Model)(m), s.ready.Dir, &config.FS)
	}
	if err != nil {
		s.close()
		return s, mountStatus(err)
	}
	return s, nil
}

func mountAll(ctx context.Context, config Config) (s started, err error) {
	// The flags and the folder are checked first, since their errors have other exit statuses than those of mounting.
	anchored, err := config.Recipe.Anchored()
	if err != nil {
		return s, exit.WrapOpening(err)
	}
	config.Recipe = *anchored
	location, err := locateFolder(ctx, config.Recipe.Models(config.Source, config.Model))
	if err != nil {
		return s, exit.WrapOpening(err)
	}
	s.close = func() {}
	s.ready = Ready{Source: location, Format: status.ManyModels}
	err = s.claim(&config, identityOf(config, location, nil))
	if err == nil {
		options := formats.Options{
			CacheDir:  config.Model.CacheDir,
			CacheSize: config.Model.CacheSize,
			NoVerify:  config.Model.NoVerify,
			NoMmap:    config.Model.NoMmap,
		}
		s.server, err = fs.MountAll(ctx, config.Source, s.ready.Dir, &config.FS, &options, config.Recipe.Words()...)
	}
	return s, mountStatus(err)
}

// locateFolder checks a folder of models, and returns its absolute path or its address without secrets.
func locateFolder(ctx context.Context, models vfs.Models) (string, error) {
	defer models.Cache.Close()
	all, err := catalog.Open(ctx, models.Folder, models.Cache)
	if err != nil {
		return "", err
	}
	defer all.Close()
	return all.Location, nil
}

func mountStatus(err error) error {
	if errors.Is(err, os.ErrInvalid) {
		return exit.Usage.Wrap(err)
	}
	return exit.Mount.Wrap(err)
}

// notes adds to the model's notes what the mount cannot serve: a side file, or what needs a cache if there can be none.
func notes(m *model.Model) []string {
	notes := m.Notes()
	sideFiles := m.SideFiles()
	for _, file := range sideFiles {
		if file.Note != "" {
			notes = append(notes, file.Note)
		}
	}
	if i := slices.IndexFunc(sideFiles, func(file model.SideFile) bool { return file.Err != nil }); i >= 0 {
		notes.Addf("%s does not open in the safetensors view: %v", sideFiles[i].Path, sideFiles[i].Err)
	}
	if needsDecoding(m.Header().Tensors) {
		if _, err := m.Cache().Usage(); err != nil {
			notes.Addf("tensors that need decoding cannot be read: %v; mount with --cache-dir DIR", err)
		}
	}
	return notes
}

func needsDecoding(tensors []tensor.Tensor) bool {
	for i := range tensors {
		for j := range tensors[i].Parts {
			part := &tensors[i].Parts[j]
			if part.File != nil && len(part.Steps) > 0 || part.Computed != nil && isMadeOfDecoded(part) {
				return true
			}
		}
	}
	return false
}

// isMadeOfDecoded judges a part in pieces by its first few, as there may be millions.
func isMadeOfDecoded(whole *tensor.Part) bool {
	const maxPieces = 9
	seen := 0
	for part := range whole.Extents {
		seen++
		if len(part.Steps) > 0 || seen == maxPieces {
			return len(part.Steps) > 0
		}
	}
	return false
}

// open opens the model. A context cannot interrupt a system call on a disk that does not answer, so while opening,
// a second signal kills the process. Later it must not, since there is then a mount to remove.
func open(ctx context.Context, config Config) (*model.Model, error) {
	disarm := context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) })
	m, err := config.Recipe.Open(ctx, config.Source, config.Model)
	if disarm() {
		return m, exit.WrapOpening(err)
	}
	if err == nil {
		_ = m.Close()
	}
	return nil, ErrInterrupted
}

// claim takes the mount point, and adds the identity to the mount's options. It fails
// with errSameMount if a mount with that identity is there. A descriptor needs no mount point.
func (s *started) claim(config *Config, identity string) (err error) {
	config.FS.MountOptions = append(slices.Clip(config.FS.MountOptions), "identity="+identity)
	if _, isDescriptor := mounts.Descriptor(config.Dir); isDescriptor {
		s.ready.Dir = config.Dir
		return nil
	}
	s.point, s.ready.Dir, err = claimFolder(*config, s.ready.Source)
	if isSameMount(err, identity) {
		return errSameMount
	}
	return err
}

// claimFolder takes the mount point, unless the mount would cover something that the
// server reads: a server that asks its own mount can wait for ever.
func claimFolder(config Config, source string) (*mounts.Point, string, error) {
	dir, err := mounts.Resolve(config.Dir)
	if err != nil {
		return nil, "", err
	}
	covers := func(path string) bool {
		resolved, err := mounts.Resolve(path)
		return err == nil && mounts.Within(resolved, dir)
	}
	// The source may be a symlink, with the files that it names beside the link.
	if filepath.IsAbs(source) && (covers(source) || covers(filepath.Dir(source))) {
		return nil, "", fmt.Errorf(
			"cannot mount on %s: that would hide the source, %s; choose another folder", dir, source)
	}
	if cacheDir := cache.New(config.Model.CacheDir, config.Model.CacheSize).Stats().Dir; covers(cacheDir) {
		return nil, "", fmt.Errorf(
			"cannot mount on %s: that would hide the cache, %s; choose another folder or --cache-dir", dir, cacheDir)
	}
	point, err := mounts.Claim(dir)
	return point, dir, err
}
