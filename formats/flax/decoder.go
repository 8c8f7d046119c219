package flax

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// MessagePack's extension types, as Flax numbers them. The last is Orbax's.
const extArray, extComplex, extScalar, extTuple = 1, 2, 3, 4

var maxValues = limit.Limit{Max: 1 << 23, Unit: "MessagePack values"}

// A longer string is left out of the metadata, as it is for the other formats.
const maxTextBytes = 64 << 10

// omitted stands for a value that does not go into the metadata.
type omitted struct{}

// A storedArray is an array whose data is length bytes at offset in the file.
type storedArray struct {
	dtype          string
	shape          tensor.Shape
	offset, length int64
}

// A decoder returns scalars, []any, map[string]any, *storedArray and omitted. It skips over the data of arrays.
type decoder struct {
	*msgpack.Decoder
	watched  fault.WatchedFile
	file     *io.SectionReader
	buffered *bufio.Reader

	values, textBytes uint64
	// isFlax says that an array was seen, or a mark that only a checkpoint has.
	isFlax bool
	// stopIfFlax is for recognising the format: decoding ends with errSeenEnough once isFlax is set.
	stopIfFlax bool
}

func newDecoder(file tensor.File, size int64) *decoder {
	d := &decoder{watched: fault.WatchedFile{File: file}}
	d.file = io.NewSectionReader(&d.watched, 0, size)
	d.buffered = bufio.NewReader(d.file)
	d.Decoder = msgpack.NewDecoder(d.buffered) // it uses a bufio.Reader as it is, so offset stays exact
	return d
}

func (d *decoder) offset() int64 {
	read, _ := d.file.Seek(0, io.SeekCurrent)
	return read - int64(d.buffered.Buffered())
}

// all decodes the whole file, which must be a single value.
func (d *decoder) all() (any, error) {
	root, err := d.value(0)
	switch {
	case d.watched.Failure != nil:
		return nil, d.watched.Failure
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fault.Truncated("it ends within a value")
	case errors.Is(err, tensor.ErrTruncated) || errors.Is(err, tensor.ErrUnsupported):
		return nil, err
	case err != nil:
		return nil, fault.Malformed("broken MessagePack before byte %d: %w", d.offset(), err)
	case d.offset() < d.file.Size():
		return nil, fault.Malformed("its MessagePack value ends at byte %d, and %d more bytes follow",
			d.offset(), d.file.Size()-d.offset())
	}
	return root, nil
}

var errSeenEnough = errors.New("it is Flax's")

func (d *decoder) value(depth uint64) (any, error) {
	if d.isFlax && d.stopIfFlax {
		return nil, errSeenEnough
	}
	d.values++
	code, err := d.PeekCode()
	switch err = cmp.Or(err, limit.Nesting.Check(depth), maxValues.Check(d.values)); {
	case err != nil:
		return nil, err
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		return d.dict(depth)
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return d.list(depth)
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		return d.text(msgpcode.IsBin(code))
	case msgpcode.IsExt(code):
		return d.extension(depth)
	}
	return d.DecodeInterfaceLoose()
}

func (d *decoder) dict(depth uint64) (any, error) {
	count, err := d.DecodeMapLen()
	dict := map[string]any{}
	for ; err == nil && count > 0; count-- {
		var key any
		if key, err = d.value(depth + 1); err != nil {
			break
		}
		switch key.(type) {
		case string, int64, uint64:
			dict[fmt.Sprint(key)], err = d.value(depth + 1)
		default:
			err = fault.Unsupported("the key before byte %d is neither an integer nor a string of up to %d bytes",
				d.offset(), maxTextBytes)
		}
	}
	return dict, err
}

func (d *decoder) list(depth uint64) ([]any, error) {
	count, err := d.DecodeArrayLen()
	list := []any{}
	for ; err == nil && count > 0; count-- {
		var item any
		item, err = d.value(depth + 1)
		list = append(list, item)
	}
	return list, err
}

func (d *decoder) text(isBytes bool) (any, error) {
	length, err := d.DecodeBytesLen()
	if err != nil || length < 0 { // a negative length stands for nil
		return nil, err
	}
	if length > maxTextBytes {
		return omitted{}, d.skip(int64(length))
	}
	d.textBytes += uint64(length)
	data := make([]byte, length)
	if err := cmp.Or(d.ReadFull(data), limit.HeaderBytes.Check(d.textBytes)); err != nil || isBytes {
		return data, err
	}
	text := string(data)
	if _, is := Placeholder(text); is || text == chunkedMark {
		d.isFlax = true
	}
	return text, nil
}

func (d *decoder) skip(length int64) error {
	end := d.offset() + length
	if end > d.file.Size() {
		return fault.TooShort(d.file.Size(), end)
	}
	if length <= int64(d.buffered.Buffered()) {
		_, err := d.buffered.Discard(int(length))
		return err
	}
	d.buffered.Reset(d.file)
	_, err := d.file.Seek(end, io.SeekStart)
	return err
}

func (d *decoder) extension(depth uint64) (value any, err error) {
	kind, length, err := d.DecodeExtHeader()
	end := d.offset() + int64(length)
	switch {
	case err != nil:
	case kind == extArray || kind == extScalar:
		value, err = d.array(end)
	case kind == extComplex || kind == extTuple:
		value, err = d.list(depth)
	default:
		err = fault.Unsupported("it has a value of MessagePack's extension type %d, which Flax does not write", kind)
	}
	if err == nil && d.offset() != end {
		err = fmt.Errorf("an extension should end at byte %d", end)
	}
	return value, err
}

// array reads a shape, the name of a type and the length of the bytes, which must stop at end.
func (d *decoder) array(end int64) (*storedArray, error) {
	errNoArray := errors.New("an array is not a shape, a type and bytes")
	if fields, err := d.DecodeArrayLen(); err != nil || fields != 3 {
		return nil, cmp.Or(err, errNoArray)
	}
	rank, err := d.DecodeArrayLen()
	if err != nil || rank < 0 {
		return nil, cmp.Or(err, errNoArray)
	}
	if err := limit.Rank.Check(uint64(rank)); err != nil {
		return nil, err
	}
	shape := make(tensor.Shape, rank)
	for axis := range shape {
		if shape[axis], err = d.DecodeInt64(); err != nil {
			return nil, err
		}
	}
	name, err := d.text(false)
	dtype, isText := name.(string)
	if _, valid := shape.Elements(); err != nil || !isText || !valid {
		return nil, cmp.Or(err, errNoArray)
	}
	length, err := d.DecodeBytesLen()
	if err != nil || length < 0 || d.offset()+int64(length) != end {
		return nil, cmp.Or(err, errNoArray)
	}
	d.isFlax = true
	return &storedArray{dtype: dtype, shape: shape, offset: d.offset(), length: int64(length)}, d.skip(int64(length))
}

// Placeholder reports whether text stands in for an array in an old Orbax checkpoint's tree, and returns its name.
func Placeholder(text string) (name string, is bool) {
	name, is = strings.CutPrefix(text, "PLACEHOLDER://")
	if is {
		return name, true
	}
	return strings.CutPrefix(text, "AGGREGATED://")
}
