package torch

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/big"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

const (
	legacyMagic    = "1950a86a20f9469cfc6c"
	legacyProtocol = int64(1001)
	countBytes     = 8 // before each storage's elements
)

// span is the region of a file that begins at start.
type span struct {
	file  tensor.File
	start int64
}

func (s *span) SetRange(part *tensor.Part, offset, length int64) error {
	part.File, part.Offset, part.Length = s.file, s.start+offset, length
	return nil
}

// record is the data of one storage, which follows the pickles. Its start is 0 until [legacyFile.locate] sets it.
type record struct {
	span
	size, width int64
}

type legacyFile struct {
	file    tensor.File
	records map[string]*record
}

func parseLegacy(file tensor.File) (*tensor.Model, error) {
	saved, end, err := readLegacy(file, memoryLimit(file))
	if err == nil {
		err = checkAlone(file, end)
	}
	if err != nil {
		return nil, err
	}
	w := newWalker(file)
	plain := w.walk(saved)
	if w.err != nil {
		return nil, w.err
	}
	return w.model("torch", "legacy", plain), nil
}

// readLegacy decodes the pickles, using at most memory bytes, and locates the storages.
// It also returns the offset at which the last storage ends.
func readLegacy(file tensor.File, memory int64) (decodedPickle, int64, error) {
	l := legacyFile{file, map[string]*record{}}
	options := pickle.Options{Memory: memory, Persistent: l.persistent}
	decoder := pickle.NewDecoder(io.NewSectionReader(file, 0, file.Size()), file.Size(), options)
	magic, err := decoder.Decode()
	if err != nil {
		return decodedPickle{}, 0, err
	}
	if n, ok := magic.(*big.Int); !ok || n.Text(16) != legacyMagic {
		return decodedPickle{}, 0, fault.Malformed("it is a pickle that torch.save did not write")
	}
	var protocol, host, root, keys pickle.Value
	for _, value := range []*pickle.Value{&protocol, &host, &root, &keys} {
		if *value, err = decoder.Decode(); err != nil {
			return decodedPickle{}, 0, err
		}
	}
	if protocol != legacyProtocol {
		return decodedPickle{}, 0, fault.Unsupported("its version of the legacy format is not %d", legacyProtocol)
	}
	end, err := l.locate(keys, decoder.Offset())
	return decodedPickle{root: root, objects: decoder.Objects(), region: &span{file: file}}, end, err
}

// checkAlone refuses a file that has more tensors or arrays after the checkpoint's end. Other bytes there are ignored.
func checkAlone(file tensor.File, end int64) error {
	if end == file.Size() {
		return nil
	}
	rest := &innerFile{io.NewSectionReader(file, end, file.Size()-end), file, end}
	zipped, err := isZip(rest)
	w := newWalker(rest)
	if err == nil && !zipped {
		_, err = walkPickles(w, rest)
	}
	switch {
	case zipped || len(w.tensors) > 0 || errors.Is(err, errOutsideStorage):
		return fault.Unsupported("it is several checkpoints in a row, " +
			"as when torch.save or pickle.dump writes to an open file again; save each to a file of its own")
	case errors.Is(err, tensor.ErrMalformed) || errors.Is(err, tensor.ErrTruncated) ||
		errors.Is(err, tensor.ErrUnsupported):
		return nil
	}
	return err
}

func (l *legacyFile) persistent(id pickle.Value) (pickle.Value, error) {
	fields, _ := pickle.Items(id)
	if pickle.Str(at(fields, 0)) == "module" { // a class, with its source code
		return at(fields, 1), nil
	}
	s, key, err := parseStorage(id)
	if err != nil {
		return nil, err
	}
	width := s.element.width
	if width == 0 {
		return nil, fault.Unsupported("the storage type %.100q is unknown, which hides where the others lie",
			s.element.dtype)
	}
	if l.records[key] == nil {
		l.records[key] = &record{span: span{file: l.file}, size: s.size, width: width}
	}
	if s.size != l.records[key].size {
		return nil, fault.Malformed("the storage %.100q has two sizes", key)
	}
	s.region = l.records[key]
	if window, ok := pickle.Items(at(fields, 5)); ok {
		offset, count := natural(at(window, 1)), natural(at(window, 2))
		if offset < 0 || count < 0 || count > s.size/width-offset {
			return nil, fault.Malformed("a view lies outside the storage %.100q", key)
		}
		s.offset, s.size = offset*width, count*width
	}
	return s, nil
}

// locate finds the records, which follow one another from offset in the order of keys. It returns their end.
func (l *legacyFile) locate(keys pickle.Value, offset int64) (int64, error) {
	order, _ := pickle.Items(keys)
	for _, key := range order {
		r := l.records[pickle.Str(key)]
		if r == nil || r.start != 0 || r.size > math.MaxInt64-countBytes-offset {
			return 0, fault.Malformed("the storage %.100q is unused, repeated or too large", pickle.Str(key))
		}
		r.start = offset + countBytes
		offset = r.start + r.size
	}
	if len(order) != len(l.records) {
		return 0, fault.Malformed("it uses %d storages and holds %d", len(l.records), len(order))
	}
	if offset > l.file.Size() {
		return 0, fault.TooShort(l.file.Size(), offset)
	}
	for _, key := range order {
		r := l.records[pickle.Str(key)]
		var count int64
		countField := io.NewSectionReader(l.file, r.start-countBytes, countBytes)
		if err := binary.Read(countField, binary.LittleEndian, &count); err != nil {
			return 0, err
		}
		if count != r.size/r.width {
			return 0, fault.Malformed("the storage %.100q has %d elements and should have %d",
				pickle.Str(key), count, r.size/r.width)
		}
	}
	return offset, nil
}
