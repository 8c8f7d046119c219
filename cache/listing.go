package cache

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"tensorfs/internal/lazy"
)

var (
	dataFileName     = lazy.Regexp(`^[0-9a-f]{64}(\.part|\.[0-9a-f-]{36})?$`)
	checksumFileName = lazy.Regexp(`^sum-([0-9a-f]{64})-[0-9]+-[0-9a-f]{8}$`)
)

// A dataFile is a finished entry or a part.
type dataFile struct {
	name      string
	size      int64
	diskBytes int64 // what it really occupies
	lastUsed  time.Time
	checksums []string // the names of the files that go with it
}

// A listing is what a folder holds.
type listing struct {
	entries []dataFile // least recently used first
	parts   []dataFile
	orphans []string // checksums whose entries are gone
}

// charge is what the listed files count against the limit.
func (l listing) charge() int64 {
	var total int64
	for _, file := range slices.Concat(l.entries, l.parts) {
		total += charge(file.size)
	}
	return total
}

// list finds the files that are a cache's, and passes over anything else.
func (f *folder) list() (listing, error) {
	names, err := f.names()
	if err != nil {
		return listing{}, err
	}
	checksums := map[string][]string{} // by the name of their entry
	for _, name := range names {
		if match := checksumFileName().FindStringSubmatch(name); match != nil {
			checksums[match[1]] = append(checksums[match[1]], name)
		}
	}
	var found listing
	for _, name := range names {
		match := dataFileName().FindStringSubmatch(name)
		if match == nil {
			continue
		}
		info, err := f.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
			continue
		}
		if err != nil {
			return listing{}, err
		}
		file := f.describe(info, checksums[name])
		delete(checksums, name)
		if match[1] == partSuffix {
			found.parts = append(found.parts, file)
		} else {
			found.entries = append(found.entries, file)
		}
	}
	for _, orphans := range checksums {
		found.orphans = append(found.orphans, orphans...)
	}
	slices.SortFunc(found.entries, func(a, b dataFile) int { return a.lastUsed.Compare(b.lastUsed) })
	return found, nil
}

func (f *folder) names() ([]string, error) {
	dir, err := f.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(0)
}

func (f *folder) describe(info fs.FileInfo, checksums []string) dataFile {
	file := dataFile{
		name:      info.Name(),
		size:      info.Size(),
		diskBytes: info.Sys().(*syscall.Stat_t).Blocks * 512,
		lastUsed:  info.ModTime(),
		checksums: checksums,
	}
	for _, name := range checksums {
		if checksum, err := f.Lstat(name); err == nil && checksum.ModTime().After(file.lastUsed) {
			file.lastUsed = checksum.ModTime()
		}
	}
	return file
}
