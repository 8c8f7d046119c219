package source

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
)

// SharedIdentity is like [File.Identity], but is the same on all machines that share the file, on all mirrors of a
// server, and for all copies whose hash is known. Other copies differ, since they may have other bytes under the same
// path, size and mtime.
func SharedIdentity(file File) string {
	for _, name := range HashNames(file) {
		if name.Certain {
			return name.Sum
		}
	}
	switch file := file.(type) {
	case *localFile:
		// Each machine numbers its devices, and some file systems their inodes, so the path stands in for those.
		resolved, _ := filepath.EvalSymlinks(file.changes.path)
		status := file.changes.opened
		return fmt.Sprintf("file(%q,%d,%d,%d)%s", cmp.Or(resolved, file.changes.path),
			status.size, status.mtime, status.ctime, file.changes.nonce)
	case *remoteFile:
		if address, err := url.Parse(file.Path()); err == nil {
			return fmt.Sprintf("object(%q,%d,%d,%q)",
				address.Path, file.Size(), file.ModTime().UnixNano(), file.object.Version)
		}
	}
	return file.Identity()
}
