package archive

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"io"
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// The signatures and sizes of a zip's records, from PKWARE's APPNOTE, section 4.3.
const (
	memberMagic, memberSize   = "PK\x03\x04", 30
	endMagic, endSize         = "PK\x05\x06", 22
	end64Magic, end64Size     = "PK\x06\x06", 56
	locatorMagic, locatorSize = "PK\x06\x07", 20
)

// A zip reader would silently read only one archive of such a file.
var errConcatenated = fault.Unsupported("it is several zip archives in a row, as when torch.save or np.savez " +
	"writes to an open file again; save each to a file of its own")

// readRange returns the bytes from start to end, as far as the file has them.
func readRange(file tensor.File, start, end int64) ([]byte, error) {
	start, end = max(start, 0), min(end, file.Size())
	data := make([]byte, max(end-start, 0))
	_, err := io.ReadFull(io.NewSectionReader(file, start, int64(len(data))), data)
	return data, err
}

// checkEnd detects concatenated archives from the last end record. Either the start of another archive follows that
// record, or its offsets count from the start of a later archive, as they do in PyTorch's files.
func checkEnd(file tensor.File) error {
	tail, err := readRange(file, file.Size()-1<<10, file.Size())
	if err == nil && !bytes.Contains(tail, []byte(endMagic)) { // a long comment may follow the end record
		tail, err = readRange(file, file.Size()-math.MaxUint16-1<<10, file.Size())
	}
	at := bytes.LastIndex(tail, []byte(endMagic))
	if err != nil || at < 0 || len(tail)-at < endSize {
		return err
	}
	le, end := binary.LittleEndian, tail[at:]
	if after := end[min(endSize+int(le.Uint16(end[20:])), len(end)):]; bytes.HasPrefix(after, []byte(memberMagic)) {
		return errConcatenated
	}
	claimed := int64(le.Uint32(end[12:])) + int64(le.Uint32(end[16:])) // the directory's size and offset
	at64 := at - locatorSize - end64Size
	isZip64 := at64 >= 0 && bytes.HasPrefix(tail[at64:], []byte(end64Magic)) &&
		bytes.HasPrefix(tail[at-locatorSize:], []byte(locatorMagic))
	if isZip64 {
		at, claimed = at64, int64(le.Uint64(tail[at-locatorSize+8:]))
	}
	start := file.Size() - int64(len(tail)-at) - claimed
	if claimed < 0 || start <= 0 {
		return nil
	}
	magic, err := readRange(file, start, start+4)
	if string(magic) == memberMagic || string(magic) == endMagic {
		return errConcatenated
	}
	return err
}

// checkStart refuses an archive whose first member follows the end record of another.
// Python's zipfile counts offsets from the start of the file, so checkEnd cannot tell.
func checkStart(file tensor.File, first *zip.File) error {
	const maxExtraBytes = 256
	offset, err := first.DataOffset()
	if err != nil {
		return readFailure(err) // any other error is reported when the member is used
	}
	before, err := readRange(file, offset-int64(endSize+memberSize+len(first.Name)+maxExtraBytes), offset)
	at := bytes.LastIndex(before, []byte(memberMagic))
	if at >= endSize && bytes.HasPrefix(before[at-endSize:], []byte(endMagic)) {
		return errConcatenated
	}
	return err
}
