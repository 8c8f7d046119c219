package source

import "golang.org/x/sys/unix"

// IsCurrent reports whether opening a file's path now would give the same version of the same file.
// Only local files are examined.
func IsCurrent(file File) bool {
	local, isLocal := file.(*localFile)
	if !isLocal {
		return true
	}
	var now unix.Stat_t
	if err := unix.Stat(local.absolute, &now); err != nil {
		return false
	}
	opened := &local.opened
	if now.Dev != opened.Dev || now.Ino != opened.Ino || now.Size != opened.Size || now.Mtim != opened.Mtim {
		return false
	}
	return now.Ctim == opened.Ctim || file.Check() == nil
}
