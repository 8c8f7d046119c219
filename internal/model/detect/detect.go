// Package detect has the one table of formats, in formats.go. It detects a file's format, and has that format's
// package parse it. A new format is one package under formats/ and one row of the table.
//
// Content decides what a file is; names only pick among the files of a folder. For a file that is no model,
// the error says what it is instead. A failed read is never taken for a fault of the file.
package detect

import (
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/parse/sniff"
)

// Parse reads and validates the header of a model file. Its errors leave the naming of that file to the caller.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	format, err := ByContent(file)
	if err != nil {
		return nil, err
	}
	header, err := format.parse(file, checkedFolder{Folder: folder, checked: map[tensor.File]bool{}})
	if err != nil {
		return nil, err
	}
	return header, model.Validate(header, file)
}

// ByContent returns the format of a file, or an error that says what it is instead.
func ByContent(file tensor.File) (*Format, error) {
	head, err := sniff.ReadHead(file)
	if err != nil {
		return nil, err
	}
	if format := find(func(f *Format) bool {
		return f.hasSignature != nil && f.hasSignature(head, file)
	}); format != nil {
		return format, nil
	}
	if sniff.StartsWith(head, "PK\x03\x04", "PK\x05\x06") {
		return byMembers(file)
	}
	if isContainer(head) { // a model that is the first member of a tar archive would pass for one with a user block
		return nil, notAModel(head)
	}
	watched := &fault.WatchedFile{File: file}
	format := find(func(f *Format) bool { return f.resembles != nil && f.resembles(head, watched) })
	if watched.Failure != nil {
		return nil, watched.Failure
	}
	if format == nil {
		return nil, notAModel(head)
	}
	return format, nil
}

// byMembers returns the format of a zip archive.
func byMembers(file tensor.File) (*Format, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	paths := make([]string, len(members))
	for i, member := range members {
		paths[i] = member.Name
	}
	format := find(func(f *Format) bool { return f.isArchive != nil && f.isArchive(paths) })
	if format == nil {
		return nil, foreignZip(paths)
	}
	return format, nil
}

// IsIndex reports whether a file is to be read as a shard index: it looks like JSON, and is no model.
func IsIndex(file tensor.File) (bool, error) {
	head, err := sniff.ReadHead(file)
	if err != nil {
		return false, err
	}
	looksLikeJSON := sniff.IsJSONObject(head) || strings.HasSuffix(file.Name(), ".json")
	if !looksLikeJSON || foreign(head) != nil {
		return false, nil
	}
	_, err = ByContent(file)
	return err != nil, nil
}

// A checkedFolder refuses what a failed download has left in place of a file that a model names.
// A file of bare data has no header that would give that away.
type checkedFolder struct {
	tensor.Folder
	checked map[tensor.File]bool
}

func (d checkedFolder) Open(name string) (tensor.File, error) {
	const maxErrorPageBytes = 4 << 20 // larger files are spared the read
	file, err := d.Folder.Open(name)
	if err != nil || d.checked[file] || file.Size() > maxErrorPageBytes {
		return file, err
	}
	if err := sniff.CheckDownload(file); err != nil {
		return nil, fmt.Errorf("its file %q: %w", name, err)
	}
	d.checked[file] = true
	return file, nil
}
