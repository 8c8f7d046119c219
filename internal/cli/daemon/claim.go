package daemon

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"tensorfs/cache"
	"tensorfs/internal/mount/mounts"
)

// claim takes the mount point, and adds the identity to the mount's options. It fails
// with errSameMount if a mount with that identity is there. A descriptor needs no mount point.
func (s *started) claim(config *Config, identity string) (err error) {
	config.FS.MountOptions = append(slices.Clip(config.FS.MountOptions), "identity="+identity)
	if _, isDescriptor := mounts.Descriptor(config.Dir); isDescriptor {
		s.ready.Dir = config.Dir
		return nil
	}
	s.point, s.ready.Dir, err = claimFolder(*config, s.ready.Source)
	taken, isTaken := errors.AsType[*mounts.TakenError](err)
	if !isTaken || taken.Report == nil { // only a live mount says what it is
		return err
	}
	if taken.Identity == identity {
		return errSameMount
	}
	taken.IsOtherVersion = taken.Source == s.ready.Source
	return taken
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
