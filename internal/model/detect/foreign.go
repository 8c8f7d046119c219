package detect

import (
	"bytes"
	"fmt"
	"path"
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/sniff"
)

// A container is an archive or a compression that a model may have been packed into.
type container struct {
	offset int // of the magic
	magic  string
	what   string
	unpack string // advice
}

// The advice redirects the file, because gunzip and its kin refuse a name that lacks their own extension.
var containers = []container{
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

func (c container) matches(head []byte) bool {
	return len(head) > c.offset && sniff.StartsWith(head[c.offset:], c.magic)
}

func isContainer(head []byte) bool {
	return slices.ContainsFunc(containers, func(c container) bool { return c.matches(head) })
}

func notAModel(head []byte) error {
	if err := foreign(head); err != nil {
		return err
	}
	return fault.Malformed("not a model in a known format (%s); it starts with %q", Known(), head[:min(len(head), 16)])
}

// IsForeign reports whether a file with this head is known to hold a model in a form that is not read,
// or to be what a failed download of one leaves.
func IsForeign(head []byte) bool { return len(head) > 0 && foreign(head) != nil }

// foreign says what a file is instead of a model, and what to do about it, if it can tell.
func foreign(head []byte) error {
	for i := range table {
		if table[i].refuse == nil {
			continue
		}
		if err := table[i].refuse(head); err != nil {
			return err
		}
	}
	for _, c := range containers {
		if c.matches(head) {
			return fault.Unsupported("this %s is not a model itself; unpack it first with %s", c.what, c.unpack)
		}
	}
	switch {
	case len(head) == 0:
		return fault.Truncated("the file is empty")
	case len(head) == sniff.HeadSize && len(bytes.Trim(head, "\x00")) == 0:
		return fault.Malformed("the file starts with only zeros, as an unfinished download can; download it again")
	}
	return sniff.CheckDownloadHead(head)
}

// foreignZip advises unzip only where that gives a model, and names the file to give then.
func foreignZip(members []string) error {
	var all, models []string
	for _, member := range members {
		quoted := fmt.Sprintf("%.100q", member)
		if base := path.Base(member); ByName(base) != nil && !IsClutter(base) {
			models = append(models, quoted)
		}
		all = append(all, quoted)
	}
	if len(models) == 0 {
		return fault.Unsupported("this zip archive is not a model, and no file in it has a model's extension: %s",
			names.Some(all))
	}
	return fault.Unsupported("this zip archive is not a model itself; "+
		"unpack it first with `unzip FILE`, and give the model within: %s", names.Some(models))
}
