package dcp

import (
	"encoding/binary"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// A section is a zip as a file of its own.
type section struct{ *io.SectionReader }

func (section) Name() string { return "" }

func sectionOf(r io.ReaderAt, offset, length int64) tensor.File {
	return section{io.NewSectionReader(r, offset, length)}
}

// mostOverhead is the room for a compressed zip's headers, which take about 1,600 bytes.
const mostOverhead = 16 << 10

// padded is the step that decompresses a zip of at most so many bytes. Nothing states its length, and to
// learn that first would take a second pass. So zeros fill the room, and the length follows in 8 bytes.
type padded int64

func (p padded) Name() string { return "zstd" }
func (p padded) Key() string  { return fmt.Sprintf("zstd-padded(%d)", p) }
func (p padded) Size() int64  { return int64(p) + 8 }

func (p padded) Decode(dst io.WriterAt, src *io.SectionReader) error {
	length, err := codec.ZstdUpTo(dst, src, int64(p))
	zeros := make([]byte, mostOverhead)
	for at := length; at < int64(p) && err == nil; at += mostOverhead {
		_, err = dst.WriteAt(zeros[:min(mostOverhead, int64(p)-at)], at)
	}
	if err == nil {
		_, err = dst.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(length)), int64(p))
	}
	return err
}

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
