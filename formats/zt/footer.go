package zt

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	footerSize    = 40
	minFileSizeV2 = wordSize + footerSize
	alignment     = 4096
)

// A footer ends a version 2 file. Appending leaves older footers in the file, and those are ignored.
type footer struct {
	Offset, Length, Hash uint64 // of the manifest; all zero in a data shard
	Version, _           uint32
	Magic                [wordSize]byte
}

// readFooter returns the footer of a file that starts with version 2's magic.
func readFooter(file tensor.File) (f footer, err error) {
	if file.Size() < minFileSizeV2 {
		return f, fault.TooShort(file.Size(), minFileSizeV2)
	}
	data, err := readAt(file, file.Size()-footerSize, footerSize)
	if err != nil {
		return f, err
	}
	if _, err := binary.Decode(data, binary.LittleEndian, &f); err != nil {
		return f, err
	}
	switch {
	case string(f.Magic[:]) != magic2:
		return f, fault.Truncated("it has %d bytes, "+
			"and does not end with the zTensor footer that would tell its full size", file.Size())
	case f.Version != 2:
		return f, fault.Unsupported("zTensor version %d is not supported, only 0.1 to 2", f.Version)
	case f.Length == 0 && (f.Offset != 0 || f.Hash != 0):
		return f, fault.Malformed("the footer gives the manifest an offset or a hash, but no length")
	case f.Length == 0:
		return f, nil
	}
	if err := limit.HeaderBytes.Check(f.Length); err != nil {
		return f, err
	}
	_, err = checkBlob("the manifest", f.Offset, f.Length, file.Size())
	return f, err
}

// checkBlob checks that a blob is aligned and lies within a file of the given size.
func checkBlob(what string, offset, length uint64, size int64) (extent, error) {
	if offset == 0 || offset%alignment != 0 {
		return extent{}, fault.Malformed("%s is at offset %d, which is not a positive multiple of %d",
			what, offset, alignment)
	}
	if end := uint64(size - footerSize); offset > end || length > end-offset {
		return extent{}, fault.Malformed("%s, %d bytes at offset %d, runs past the footer at %d",
			what, length, offset, end)
	}
	return extent{int64(offset), int64(length)}, nil
}

// manifest reads the manifest, and checks its hash and that it is deterministic CBOR.
func (f footer) manifest(file tensor.File) (item, error) {
	manifest, err := readAt(file, int64(f.Offset), int64(f.Length))
	if err != nil {
		return nil, err
	}
	if hash := xxh3.Hash(manifest); hash != f.Hash {
		return nil, fault.Malformed("the manifest is damaged: its hash is %016x, but the footer says %016x",
			hash, f.Hash)
	}
	if err := checkDeterministic(manifest); err != nil {
		return nil, fault.Malformed("the manifest is not deterministic CBOR: %w", err)
	}
	return manifest, nil
}
