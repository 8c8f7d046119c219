package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

// Resolve returns a path as the mount table has it: absolute and without
// symlinks. The path need not exist. Unlike [filepath.EvalSymlinks], it asks
// nothing of a filesystem that is mounted there.
func Resolve(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	if !filepath.IsAbs(path) {
		cwd, err := unix.Getwd() // os.Getwd would stat it
		if err != nil {
			return "", fmt.Errorf("%s: finding the working folder: %w", path, err)
		}
		path = cwd + "/" + path
	}
	return resolve(path), nil
}

func resolve(path string) string {
	// Not filepath.Clean: what ".." means after a symlink is for the kernel to say.
	names := slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
	if len(names) == 0 {
		return "/"
	}
	path = "/" + strings.Join(names, "/")
	resolved, err := sys.RealPath(path)
	if err == nil {
		return resolved
	}
	dir, name := filepath.Split(path)
	if errors.Is(err, unix.ENOENT) {
		if target, err := os.Readlink(path); err == nil { // a link to a folder yet to be made
			if !filepath.IsAbs(target) {
				target = dir + target
			}
			return resolve(target)
		}
	}
	return filepath.Join(resolve(dir), name)
}

// Within reports whether path is dir or lies beneath it. Both are resolved.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
