// Package sourcetest opens files for the tests of packages above source.
// It is apart from fixture, which the tests of packages below source import.
package sourcetest

import (
	"testing"

	"tensorfs/internal/source"
)

// Open opens a local file until the test ends.
func Open(t testing.TB, path string, mapped bool) source.File {
	t.Helper()
	folder, name, err := source.Locate(path, mapped)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { folder.Close() })
	file, err := folder.File(name)
	if err != nil {
		t.Fatal(err)
	}
	return file
}
