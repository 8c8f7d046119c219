// Package mounts knows the kernel's side of a mount: the mount table, the folder
// beneath a mount, and unmounting. It works on mounts whose server is dead or
// stuck, so every request that it sends to a mount has a timeout.
package mounts

import (
	"fmt"
	"maps"
	"slices"

	"github.com/moby/sys/mountinfo"
)

const fsType = "fuse.tensorfs"

// Mount is a line of the mount table.
type Mount struct {
	Dir    string
	Source string
	Type   string
	// The device number tells a mount from a later one on the same folder.
	major, minor int
}

// List returns the tensorfs mounts, ordered by folder.
func List() ([]Mount, error) {
	table, err := readTable()
	if err != nil {
		return nil, err
	}
	var list []Mount
	for _, dir := range slices.Sorted(maps.Keys(table)) {
		if table[dir].Type == fsType {
			list = append(list, table[dir])
		}
	}
	return list, nil
}

// Find returns the tensorfs mount on dir, or an error that says what dir is instead.
func Find(dir string) (Mount, error) {
	dir, err := Resolve(dir)
	if err != nil {
		return Mount{}, err
	}
	table, err := readTable()
	if err != nil {
		return Mount{}, err
	}
	switch mount, mounted := table[dir]; {
	case mount.Type == fsType:
		return mount, nil
	case mounted:
		return Mount{}, fmt.Errorf("%s: not a tensorfs mount; its type is %s", dir, mount.Type)
	}
	for _, mount := range table {
		if mount.Type == fsType && Within(dir, mount.Dir) {
			return Mount{}, fmt.Errorf("%s: not a mount point; the mount is on %s", dir, mount.Dir)
		}
	}
	return Mount{}, fmt.Errorf("%s: not mounted; `tensorfs status` lists the mounts", dir)
}

// readTable returns the topmost mount of each folder.
func readTable() (map[string]Mount, error) {
	lines, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	table := make(map[string]Mount, len(lines))
	for _, e := range lines {
		table[e.Mountpoint] = Mount{Dir: e.Mountpoint, Source: e.Source, Type: e.FSType, major: e.Major, minor: e.Minor}
	}
	return table, nil
}
