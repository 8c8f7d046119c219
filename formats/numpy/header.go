package numpy

import (
	"encoding/binary"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/npy"
)

const magic = "\x93NUMPY"

// headerBytes is a hundred times what np.load accepts by default.
var headerBytes = limit.Limit{Max: 1 << 20, Unit: "bytes of .npy header"}

var errNoMagic = fault.Malformed("it does not start as a .npy file does")

// header is what comes before an array's data.
type header struct {
	version string
	length  int64 // from the magic to the data

	element npy.Type
	fields  []any // of a record type
	shape   tensor.Shape
	fortran bool
	size    int64 // of the data
}

// readHeader reads no byte past the header. On an error, h holds what was parsed so far.
func readHeader(r io.Reader) (h header, err error) {
	text, err := h.readText(r)
	if isEnd(err) {
		err = fault.Truncated("it ends inside a .npy header")
	} else if err == nil {
		err = h.parse(text)
	}
	return h, err
}

func (h *header) readText(r io.Reader) (string, error) {
	var start [len(magic) + 2]byte
	if _, err := io.ReadFull(r, start[:]); err != nil && !isEnd(err) {
		return "", err
	} else if string(start[:len(magic)]) != magic {
		return "", errNoMagic
	} else if err != nil {
		return "", err
	}
	major, minor := start[len(magic)], start[len(magic)+1]
	h.version = fmt.Sprintf("%d.%d", major, minor)
	if major < 1 || major > 3 || minor != 0 {
		return "", fault.Unsupported(".npy version %s; only 1.0, 2.0 and 3.0 are read", h.version)
	}

	var field [4]byte
	width := len(field)
	if major == 1 {
		width = 2
	}
	if _, err := io.ReadFull(r, field[:width]); err != nil {
		return "", err
	}
	length := binary.LittleEndian.Uint32(field[:])
	if err := headerBytes.Check(uint64(length)); err != nil {
		return "", err
	}
	h.length = int64(len(start)+width) + int64(length)
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil || major == 3 {
		return string(text), err
	}
	return fromLatin1(text), nil
}

func fromLatin1(text []byte) string {
	chars := make([]rune, len(text))
	for i, char := range text {
		chars[i] = rune(char)
	}
	return string(chars)
}

func (h *header) parse(text string) error {
	value, err := parseLiteral(text)
	if err != nil {
		return err
	}
	dict, _ := value.(map[string]any)
	if len(dict) != 3 || dict["descr"] == nil || dict["fortran_order"] == nil || dict["shape"] == nil {
		return fault.Malformed("its header is no dict of descr, fortran_order and shape")
	}
	var valid bool
	h.fortran, valid = dict["fortran_order"].(bool)
	if !valid {
		return fault.Malformed("its fortran_order is neither True nor False")
	}
	if h.shape, err = parseShape(dict["shape"]); err != nil {
		return err
	}
	var descr any
	if h.element, descr, err = parseDescr(dict["descr"]); err != nil {
		return err
	}
	h.fields, _ = descr.([]any)
	h.size, valid = h.element.Size(h.shape)
	if !valid {
		return fault.Malformed("the size of %s %v overflows", h.element.DType, h.shape)
	}
	return nil
}

// tensor describes the array. stored says where its data is, or why it cannot be served.
func (h *header) tensor(name string, stored tensor.Part) tensor.Tensor {
	stored.DType, stored.Shape = h.element.DType, h.shape
	if stored.DType == "" {
		stored.DType = tensor.Unknown("unknown")
	}
	if stored.Err == nil {
		stored.Size = h.size
		stored.Steps = append(stored.Steps, h.element.Steps(h.shape, h.fortran)...)
	}
	array := tensor.Tensor{
		Name: name, DType: stored.DType, Shape: h.shape, Layout: tensor.Dense, Parts: []tensor.Part{stored},
	}
	if h.fields != nil {
		array.Attributes = map[string]any{"descr": h.fields}
	}
	return array
}

// isEnd reports a true end of the data. It avoids errors.Is, because a broken connection wraps the same errors.
func isEnd(err error) bool { return err == io.EOF || err == io.ErrUnexpectedEOF } //nolint:errorlint // see above
