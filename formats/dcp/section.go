package dcp

import (
	"encoding/binary"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// A section presents a byte range, such as one zip in a .distcp file, as a tensor.File.
type section struct{ *io.SectionReader }

func (section) Name() string { return "" }

func sectionOf(r io.ReaderAt, offset, length int64) tensor.File {
	return section{io.NewSectionReader(r, offset, length)}
}

// maxZipOverhead bounds what a zip adds to its tensor's data. In practice that is about 1,600 bytes.
const maxZipOverhead = 16 << 10

// padded is the step that decompresses a zip, and its value is the largest size allowed. A step must state its output
// size in advance, but the checkpoint does not record it, and finding it would take a second pass. So the output is
// padded with zeros to the maximum, and followed by the true length in 8 bytes.
type padded int64

func (p padded) Name() string { return "zstd" }
func (p padded) Key() string  { return fmt.Sprintf("zstd-padded(%d)", p) }
func (p padded) Size() int64  { return int64(p) + 8 }

func (p padded) Decode(dst io.WriterAt, src *io.SectionReader) error {
	length, err := codec.ZstdUpTo(dst, src, int64(p))
	zeros := make([]byte, maxZipOverhead)
	for at := length; at < int64(p) && err == nil; at += maxZipOverhead {
		_, err = dst.WriteAt(zeros[:min(maxZipOverhead, int64(p)-at)], at)
	}
	if err == nil {
		_, err = dst.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(length)), int64(p))
	}
	return err
}

// unpadded returns the zip within the output of a [padded] step.
func unpadded(file tensor.File) (tensor.File, error) {
	var trailer [8]byte
	if _, err := file.ReadAt(trailer[:], file.Size()-8); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(trailer[:])
	if length > uint64(file.Size()-8) {
		return nil, fault.Corrupt("its entry in the cache is damaged")
	}
	return sectionOf(file, 0, int64(length)), nil
}
