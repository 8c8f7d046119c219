// Package sniff has what the formats share to recognise a file by its first bytes, its head.
package sniff

import (
	"bytes"
	"cmp"
	"io"
	"path"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// HeadSize is the length of a head, unless the file is shorter.
const HeadSize = 4096

// ReadHead returns the start of a file.
func ReadHead(file tensor.File) ([]byte, error) {
	head := make([]byte, HeadSize)
	n, err := file.ReadAt(head, 0)
	if err == io.EOF { //nolint:errorlint // a broken connection wraps it
		err = nil
	}
	return head[:n], err
}

// StartsWith reports whether a head starts with one of the magic strings.
func StartsWith(head []byte, magics ...string) bool {
	return slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) })
}

// IsJSONObject reports whether text starts as a JSON object does.
func IsJSONObject(text []byte) bool {
	const space = " \t\r\n"
	text = bytes.TrimLeft(bytes.TrimPrefix(text, []byte("\ufeff")), space)
	rest, isObject := bytes.CutPrefix(text, []byte("{"))
	rest = bytes.TrimLeft(rest, space)
	return isObject && (len(rest) == 0 || rest[0] == '"' || rest[0] == '}')
}

// HasMember reports whether one of an archive's members, in any of its folders, has one of the names.
func HasMember(members []string, names ...string) bool {
	return slices.ContainsFunc(members, func(member string) bool { return slices.Contains(names, path.Base(member)) })
}

var (
	lfsPointer = lazy.Regexp(`^(\x{feff})?version https://git-lfs`)
	htmlPage   = lazy.Regexp(`(?is)^(\x{feff})?\s*(<\?xml.*?>\s*|<!--.*?-->\s*)*` +
		`<(!doctype\s+html|html|head|body|meta|title|script)\b`)
)

// CheckDownloadHead fails for the head of what a failed download leaves behind: a Git LFS pointer or an HTML page.
func CheckDownloadHead(head []byte) error {
	switch {
	case lfsPointer().Match(head):
		return fault.Malformed("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
	case htmlPage().Match(head):
		return fault.Malformed("this is an HTML page, not a model; " +
			"download the file itself (on Hugging Face, /resolve/ in place of /blob/)")
	}
	return nil
}

// CheckDownload is [CheckDownloadHead] for a file.
func CheckDownload(file tensor.File) error {
	head, err := ReadHead(file)
	return cmp.Or(err, CheckDownloadHead(head))
}
