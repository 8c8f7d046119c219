package model

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

type wrapper struct {
	offset              int
	magic, what, unpack string
}

func (w wrapper) wraps(head []byte) bool {
	return len(head) > w.offset && bytes.HasPrefix(head[w.offset:], []byte(w.magic))
}

func isWrapped(head []byte) bool {
	return slices.ContainsFunc(wrappers, func(w wrapper) bool { return w.wraps(head) })
}

// wrappers are what a model may have been packed into.
var wrappers = []wrapper{
	{0, "\x1f\x8b\x08", "gzip-compressed file", "`gunzip`, or `tar -xf` for a .tar.gz"},
	{0, "\x28\xb5\x2f\xfd", "zstd-compressed file", "`unzstd`, or `tar -xf` for a .tar.zst"},
	{0, "\xfd7zXZ\x00", "xz-compressed file", "`unxz`, or `tar -xf` for a .tar.xz"},
	{0, "BZh", "bzip2-compressed file", "`bunzip2`, or `tar -xf` for a .tar.bz2"},
	{0, "\x04\x22\x4d\x18", "lz4-compressed file", "`unlz4`"},
	{0, "7z\xbc\xaf\x27\x1c", "7z archive", "`7z x`"},
	{0, "Rar!\x1a\x07", "RAR archive", "`unrar x`"},
	{0, "PK\x03\x04", "zip archive", "`unzip`"},
	{257, "ustar", "tar archive", "`tar -xf`"},
}

var (
	lfsPointer = regexp.MustCompile(`^(\x{feff})?version https://git-lfs`)
	htmlPage   = regexp.MustCompile(`(?is)^(\x{feff})?\s*(<\?xml.*?>\s*|<!--.*?-->\s*)*<(!doctype\s+html|html|head|body|meta|title|script)\b`)
)

func notAModel(head []byte) error {
	return cmp.Or(foreign(head),
		fault.Malformed("not a model in a known format (%s); it starts with %q", formatNames(), head[:min(len(head), 16)]))
}

// foreign says what a file is instead of a model, and what to do about it, if it can tell.
func foreign(head []byte) error {
	for _, w := range wrappers {
		if w.wraps(head) {
			return fault.Unsupported("this %s is not a model itself; unpack it first with %s", w.what, w.unpack)
		}
	}
	switch {
	case len(head) == 0:
		return fault.Truncated("the file is empty")
	case len(head) > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5:
		return fault.Unsupported("this is a Python pickle that torch.save did not write; save its arrays with torch.save or np.savez")
	case len(head) == headSize && len(bytes.Trim(head, "\x00")) == 0:
		return fault.Malformed("the file starts with only zeros, as an unfinished download can; download it again")
	}
	return standIn(head)
}

// standIn knows what a failed download leaves in a file's place.
func standIn(head []byte) error {
	switch {
	case lfsPointer.Match(head):
		return fault.Malformed("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
	case htmlPage.Match(head):
		return fault.Malformed("this is an HTML page, not a model; download the file itself (on Hugging Face, /resolve/ in place of /blob/)")
	}
	return nil
}

// waryFolder refuses stand-ins. A file of bare data has no header that would give one away.
type waryFolder struct {
	tensor.Folder
	cleared map[tensor.File]bool
}

func (d waryFolder) Open(name string) (tensor.File, error) {
	const largestStandIn = 4 << 20
	file, err := d.Folder.Open(name)
	if err != nil || d.cleared[file] || file.Size() > largestStandIn {
		return file, err
	}
	head, err := readHead(file)
	if err = cmp.Or(err, standIn(head)); err != nil {
		return nil, fmt.Errorf("its file %q: %w", name, err)
	}
	d.cleared[file] = true
	return file, nil
}

func formatNames() string {
	names := make([]string, len(table))
	for i := range table {
		names[i] = table[i].name
	}
	return strings.Join(names, ", ")
}
