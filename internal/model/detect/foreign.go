package detect

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/zlib"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/archive"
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

// wrappers are what a model may have been packed into. Given a file's
// name, gunzip and its kin refuse one that lacks their own extension.
var wrappers = []wrapper{
	{0, "\x1f\x8b\x08", "gzip-compressed file", "`gunzip < FILE > MODEL`, or `tar -xf FILE` for a .tar.gz"},
	{0, "\x28\xb5\x2f\xfd", "zstd-compressed file", "`unzstd < FILE > MODEL`, or `tar -xf FILE` for a .tar.zst"},
	{0, "\xfd7zXZ\x00", "xz-compressed file", "`unxz < FILE > MODEL`, or `tar -xf FILE` for a .tar.xz"},
	{0, "BZh", "bzip2-compressed file", "`bunzip2 < FILE > MODEL`, or `tar -xf FILE` for a .tar.bz2"},
	{0, "\x04\x22\x4d\x18", "lz4-compressed file", "`unlz4 < FILE > MODEL`"},
	{0, "7z\xbc\xaf\x27\x1c", "7z archive", "`7z x FILE`"},
	{0, "Rar!\x1a\x07", "RAR archive", "`unrar x FILE`"},
	{0, "PK\x03\x04", "zip archive", "`unzip FILE`"},
	{257, "ustar", "tar archive", "`tar -xf FILE`"},
}

var (
	lfsPointer = lazy.Regexp(`^(\x{feff})?version https://git-lfs`)
	htmlPage   = lazy.Regexp(`(?is)^(\x{feff})?\s*(<\?xml.*?>\s*|<!--.*?-->\s*)*<(!doctype\s+html|html|head|body|meta|title|script)\b`)
)

func notAModel(head []byte) error {
	return cmp.Or(foreign(head),
		fault.Malformed("not a model in a known format (%s); it starts with %q", Known(), head[:min(len(head), 16)]))
}

// IsForeign reports whether a file that starts so is known to hold a model, or to stand in for one, in a form that is not read.
func IsForeign(head []byte) bool { return len(head) > 0 && foreign(head) != nil }

// foreign says what a file is instead of a model, and what to do about it, if it can tell.
func foreign(head []byte) error {
	switch {
	case isTorchTar(head):
		return fault.Unsupported("this is PyTorch's first format, a tar archive, which is not read; " +
			"if you trust the file, load it with torch.load(FILE, weights_only=False) and save the result with torch.save")
	case isZlibPickle(head):
		return fault.Unsupported("this is a zlib-compressed pickle, as joblib.dump writes, which is not read; " +
			"load it with joblib.load, and save the result with pickle.dump")
	}
	for _, w := range wrappers {
		if w.wraps(head) {
			return fault.Unsupported("this %s is not a model itself; unpack it first with %s", w.what, w.unpack)
		}
	}
	switch {
	case len(head) == 0:
		return fault.Truncated("the file is empty")
	case len(head) == headSize && len(bytes.Trim(head, "\x00")) == 0:
		return fault.Malformed("the file starts with only zeros, as an unfinished download can; download it again")
	}
	return standIn(head)
}

// isTorchTar goes by the first member. Unpacked, such an archive is of no use.
func isTorchTar(head []byte) bool {
	first, err := tar.NewReader(bytes.NewReader(head)).Next()
	return err == nil && slices.Contains([]string{"sys_info", "pickle", "tensors", "storages"}, first.Name) && first.Typeflag == tar.TypeReg
}

func isZlibPickle(head []byte) bool {
	inflated, err := zlib.NewReader(bytes.NewReader(head))
	if err != nil {
		return false
	}
	start, _ := io.ReadAll(io.LimitReader(inflated, 3)) // head ends before the stream does
	return hasPickleProtocol(start)
}

// foreignZip advises unzip only where that gives a model, and names the file to give then.
func foreignZip(members []*archive.Member) error {
	var all, models []string
	for _, member := range members {
		name := fmt.Sprintf("%.100q", member.Name)
		if base := path.Base(member.Name); ByName(base) != nil && !IsClutter(base) {
			models = append(models, name)
		}
		all = append(all, name)
	}
	if len(models) == 0 {
		return fault.Unsupported("this zip archive is not a model, and no file in it has a model's extension: %s", names.Some(all))
	}
	return fault.Unsupported("this zip archive is not a model itself; unpack it first with `unzip FILE`, and give the model within: %s", names.Some(models))
}

// standIn knows what a failed download leaves in a file's place.
func standIn(head []byte) error {
	switch {
	case lfsPointer().Match(head):
		return fault.Malformed("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
	case htmlPage().Match(head):
		return fault.Malformed("this is an HTML page, not a model; download the file itself (on Hugging Face, /resolve/ in place of /blob/)")
	}
	return nil
}

// StandIn says what a file is that a failed download left in place of the real one, or gives nil.
func StandIn(file tensor.File) error {
	head, err := ReadHead(file)
	return cmp.Or(err, standIn(head))
}

// standInFilter refuses stand-ins. A file of bare data has no header that would give one away.
type standInFilter struct {
	tensor.Folder
	cleared map[tensor.File]bool
}

func (d standInFilter) Open(name string) (tensor.File, error) {
	const largestStandIn = 4 << 20 // no error page is larger, so large files are spared the read
	file, err := d.Folder.Open(name)
	if err != nil || d.cleared[file] || file.Size() > largestStandIn {
		return file, err
	}
	if err := StandIn(file); err != nil {
		return nil, fmt.Errorf("its file %q: %w", name, err)
	}
	d.cleared[file] = true
	return file, nil
}

// IsDistributed reports whether a file is nameless pieces of the tensors of a PyTorch Distributed Checkpoint.
func IsDistributed(name string) bool { return strings.EqualFold(path.Ext(name), ".distcp") }
