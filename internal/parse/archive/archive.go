// Package archive locates the members of a zip file, for the formats that are zip archives.
package archive

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/flate"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// Member is one file of an archive.
type Member struct {
	Name string
	Size int64 // once decompressed

	file    tensor.File
	zipFile *zip.File
	offset  int64 // of its stored bytes; 0 until its local header has been read
}

// Members reads the central directory, and returns its files in order, without the folders.
func Members(file tensor.File) ([]*Member, error) {
	if err := checkEnd(file); err != nil {
		return nil, err
	}
	directory, err := zip.NewReader(markingReader{file}, file.Size())
	if failure := readFailure(err); failure != nil {
		return nil, failure
	} else if errors.Is(err, zip.ErrFormat) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fault.Truncated("it has %d bytes, and does not end with the directory of a zip archive",
			file.Size())
	} else if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // names are never used as paths
		return nil, fault.Malformed("its zip directory: %w", err)
	}
	if len(directory.File) > 0 {
		if err := checkStart(file, directory.File[0]); err != nil {
			return nil, err
		}
	}
	members := make([]*Member, 0, len(directory.File))
	for _, zipFile := range directory.File {
		isResized := zipFile.Method == zip.Store && !isEncrypted(zipFile) &&
			zipFile.CompressedSize64 != zipFile.UncompressedSize64
		if zipFile.UncompressedSize64 > math.MaxInt64 || zipFile.CompressedSize64 > uint64(file.Size()) || isResized {
			return nil, fault.Malformed("the member %.100q has an impossible size", zipFile.Name)
		}
		if !zipFile.FileInfo().IsDir() {
			members = append(members, &Member{
				Name: zipFile.Name, Size: int64(zipFile.UncompressedSize64), file: file, zipFile: zipFile,
			})
		}
	}
	return members, nil
}

// markingReader wraps the file's own errors in readError, to distinguish them from those of package zip.
type markingReader struct{ io.ReaderAt }

type readError struct{ error }

func (m markingReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := m.ReaderAt.ReadAt(p, offset)
	if err != nil && err != io.EOF && offset >= 0 {
		err = readError{err}
	}
	return n, err
}

// readFailure returns the file's own error, if err is one.
func readFailure(err error) error {
	failure, _ := errors.AsType[readError](err)
	return failure.error
}

func isEncrypted(zipFile *zip.File) bool { return zipFile.Flags&1 != 0 }

// IsStored reports whether the member's bytes lie in the archive as they are.
func (m *Member) IsStored() bool { return m.zipFile.Method == zip.Store && !isEncrypted(m.zipFile) }

func (m *Member) locate() (err error) {
	switch {
	case isEncrypted(m.zipFile):
		return fault.Unsupported("the member %.100q is encrypted", m.Name)
	case m.zipFile.Method != zip.Store && m.zipFile.Method != zip.Deflate:
		return fault.Unsupported("the member %.100q uses zip method %d; only stored and deflated ones are read",
			m.Name, m.zipFile.Method)
	case m.offset == 0:
		if m.offset, err = m.zipFile.DataOffset(); err != nil {
			return cmp.Or(readFailure(err), fault.Malformed("the header of the member %.100q: %w", m.Name, err))
		}
	}
	return nil
}

// Open returns the member's bytes from its start, for reading a header. It checks no CRC.
func (m *Member) Open() (io.Reader, error) {
	if err := m.locate(); err != nil {
		return nil, err
	}
	stored := io.NewSectionReader(m.file, m.offset, int64(m.zipFile.CompressedSize64))
	if m.IsStored() {
		return stored, nil
	}
	// An inflater fills its 32 KiB window before it returns a byte, unless its input ends first. So inflate a short
	// prefix, which covers most headers, and start over only if the caller reads further.
	const prefixBytes = 2 << 10
	start, _ := io.ReadAll(io.LimitReader(flate.NewReader(io.NewSectionReader(stored, 0, prefixBytes)), prefixBytes))
	rest := &skippingReader{flate.NewReader(stored), int64(len(start))}
	return io.LimitReader(io.MultiReader(bytes.NewReader(start), rest), m.Size), nil
}

// skippingReader discards the first bytes of a reader, lazily, on the first Read.
type skippingReader struct {
	io.Reader
	skip int64
}

func (s *skippingReader) Read(p []byte) (int, error) {
	n, err := io.CopyN(io.Discard, s.Reader, s.skip)
	s.skip -= n
	if err != nil {
		return 0, err
	}
	return s.Reader.Read(p)
}

// SetRange points part at length bytes of the member, from offset. It sets File, Offset, Length and, for a deflated
// member, a first step.
func (m *Member) SetRange(part *tensor.Part, offset, length int64) error {
	if err := m.locate(); err != nil {
		return err
	}
	if offset < 0 || length < 0 || length > m.Size-offset {
		return fault.Malformed("%d bytes at offset %d do not fit the %d of the member %.100q",
			length, offset, m.Size, m.Name)
	}
	part.File = m.file
	part.Offset = m.offset + offset
	part.Length = length
	if !m.IsStored() {
		part.Offset = m.offset
		part.Length = int64(m.zipFile.CompressedSize64)
		part.Steps = []tensor.Step{codec.Deflate(m.Size, m.zipFile.CRC32, offset, length)}
	}
	return nil
}

// Guarded returns, for [tensor.Model.Guarded], the members that were saved with a CRC.
// PyTorch writes a CRC of 0 if it is asked not to compute them.
func Guarded(members []*Member) []tensor.Part {
	guarded := make([]tensor.Part, 0, len(members))
	for _, m := range members {
		part := tensor.Part{Name: m.Name, DType: tensor.Uint8, Shape: tensor.Shape{m.Size}, Size: m.Size}
		if m.zipFile.CRC32 == 0 && m.Size > 0 {
			continue
		}
		// A member whose header could not be fetched is kept, with its error, so that it is not reported as verified.
		part.Err = m.SetRange(&part, 0, m.Size)
		if !errors.Is(part.Err, tensor.ErrUnsupported) && !errors.Is(part.Err, tensor.ErrMalformed) {
			part.Digest = &tensor.Digest{Algorithm: "crc32", Sum: fmt.Sprintf("%08x", m.zipFile.CRC32), Decoded: true}
			guarded = append(guarded, part)
		}
	}
	return guarded
}
