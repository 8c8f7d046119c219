package source

import "golang.org/x/sys/unix"

// IsCurrent reports whether opening a file's path now would give the same version of the same file.
// Only local files are examined.
func IsCurrent(file File) bool {
	local, isLocal := file.(*localFile)
	if !isLocal {
		return true
	}
	var stat unix.Stat_t
	if err := unix.Stat(local.changes.path, &stat); err != nil {
		return false
	}
	now := statusFrom(&stat)
	opened := local.changes.opened
	return now == opened || now.isSameFile(opened) && file.Check() == nil
}
