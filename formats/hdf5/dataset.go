package hdf5

import (
	"bytes"
	"slices"

	"tensorfs/formats/hdf5/internal/chunks"
	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// The classes of data layout.
const (
	compactLayout = iota
	contiguousLayout
	chunkedLayout
	virtualLayout
)

// dataset works out the part that holds one dataset's elements.
type dataset struct {
	*reader
	messages header
	element  *datatype
	space    dataspace
	part     tensor.Part
}

// dataset returns the one part of a dataset. An error in its messages makes only that part unreadable.
func (r *reader) dataset(h header, attributes map[string]any) ([]tensor.Part, error) {
	d := dataset{reader: r, messages: h, part: tensor.Part{DType: tensor.Unknown("unknown")}}
	err := d.describe()
	if err != nil && !isContentFault(err) {
		return nil, err
	}
	// h5py stores bfloat16 as two opaque bytes, and Keras records the real type in an attribute.
	if t := d.element; t != nil && t.class == opaqueClass && t.size == 2 && attributes["dtype"] == any("bfloat16") {
		d.part.DType = tensor.BFloat16
	}
	if err != nil {
		d.part = tensor.Part{DType: d.part.DType, Shape: d.part.Shape, Size: d.part.Size, Err: err}
	}
	return []tensor.Part{d.part}, nil
}

func (d *dataset) describe() (err error) {
	if d.element, err = d.datatype(d.messages.find(datatypeMessage)); err != nil {
		return err
	}
	d.part.DType = d.element.dtype()
	if d.space, err = d.dataspace(d.messages.find(dataspaceMessage)); err != nil {
		return err
	}
	size, err := byteSize(d.space.shape, d.element.size)
	if err != nil {
		return err
	}
	d.part.Shape = d.space.shape
	if d.element.known != "" && d.element.class == arrayClass { // as h5py loads it
		d.part.Shape = slices.Concat(d.space.shape, d.element.shape)
	}
	switch {
	case d.element.hasBigEndianInside():
		return fault.Unsupported("its elements are records of big-endian numbers, which have no little-endian raw form")
	case d.space.isNull:
		return fault.NoData("its dataspace is null, so it holds no array")
	case d.element.hasPointers:
		return fault.Unsupported("its elements are of variable length or are references, so they have no raw form")
	case d.messages.find(externalFilesMessage) != nil:
		return fault.Unsupported("its data is in external files, which are not read")
	}
	d.part.File, d.part.Size = d.file, size
	if err := d.locate(); err != nil {
		return err
	}
	if d.element.swap > 0 && size > 0 {
		d.part.Steps = append(d.part.Steps, codec.Swap(size, d.element.swap))
	}
	return nil
}

// locate reads the layout message, and sets where the part is stored.
func (d *dataset) locate() error {
	m := d.messages.find(layoutMessage)
	f, version, err := d.openVersioned("data layout", m, 5)
	if err != nil {
		return err
	}
	class, stored := d.parseLayout(f, version, m.address)
	switch {
	case f.Overrun:
		return f.Err()
	case class == virtualLayout:
		d.part.Size = 0
		return fault.Unsupported("it is a virtual dataset, whose sources are not read")
	case class > virtualLayout || m.isShared:
		return fault.Unsupported("its data layout has the unknown class %d, or is shared", class)
	case d.part.Size == 0:
		return nil
	case class == chunkedLayout:
		return d.locateChunks(f.Data)
	case stored.length != uint64(d.part.Size):
		return fault.Malformed("it has %d bytes, but %s %v takes %d",
			stored.length, d.part.DType, d.part.Shape, d.part.Size)
	case stored.address == field.Undefined:
		fill, err := d.fill()
		d.part.Steps = []tensor.Step{chunks.Constant(d.part.Size, fill)}
		return err
	}
	d.part.Offset = d.start + d.base + int64(stored.address)
	d.part.Length = d.part.Size
	return d.checkRange("data", stored.address, stored.length)
}

// parseLayout returns the class of the layout message at address, and where compact or contiguous data is.
func (d *dataset) parseLayout(f *field.Reader, version, address uint64) (class uint64, stored extent) {
	isOld, rank := version < 3, 0
	if isOld {
		rank = int(f.Uint(1))
	}
	class = f.Uint(1)
	f.SkipIf(isOld, 5)
	switch {
	case class == contiguousLayout && isOld:
		stored = extent{f.Address(), uint64(d.part.Size)}
	case class == contiguousLayout:
		stored = extent{f.Address(), f.Length()}
	case class == compactLayout:
		lengthSize := 2
		f.Take(4 * rank)
		if isOld {
			lengthSize = 4
		}
		stored.length = f.Uint(lengthSize)
		stored.address = address + uint64(f.At)
		f.Bytes(stored.length)
	}
	return class, stored
}

func (d *dataset) locateChunks(layout []byte) error {
	fill, err := d.fill()
	if err != nil {
		return err
	}
	filters, err := d.filters()
	if err != nil {
		return err
	}
	step, err := chunks.New(chunks.Dataset{
		Layout: bytes.Clone(layout), Filters: filters, Fill: fill,
		Shape: d.space.shape, MaxShape: d.space.maxShape, Width: d.element.size,
		OffsetSize: d.offsetSize, LengthSize: d.lengthSize, Base: d.base,
	})
	d.part.Offset = d.start
	d.part.Length = d.length
	d.part.Steps = []tensor.Step{step}
	return err
}

// fill returns the fill value, which elements that were never written have, or nil for zeros.
func (d *dataset) fill() ([]byte, error) {
	m := d.messages.find(fillMessage)
	if m == nil {
		m = d.messages.find(oldFillMessage)
		if m == nil {
			return nil, nil
		}
	}
	f, err := d.open("fill value", m)
	if err != nil {
		return nil, err
	}
	if m.kind == fillMessage {
		const hasValue, never = 0x20, 1
		version, err := f.Version(1, 3)
		if err != nil {
			return nil, err
		}
		flags := f.Uint(1)
		when, defined := flags>>2&3, flags&hasValue != 0
		if version < 3 { // in these versions the byte just read is the allocation time, and the flags follow it
			when, defined = f.Uint(1), f.Uint(1) != 0
		}
		if !defined || when == never {
			return nil, f.Err()
		}
	}
	size := int64(int32(f.Uint(4))) // -1 is undefined
	if size <= 0 {
		return nil, f.Err()
	}
	if size != d.element.size {
		return nil, fault.Malformed("its fill value has %d bytes, and its elements %d", size, d.element.size)
	}
	value := bytes.Clone(f.Take(int(size)))
	return value, f.Err()
}

func (d *dataset) filters() ([]chunks.Filter, error) {
	const firstNamedID = 256
	m := d.messages.find(filtersMessage)
	if m == nil {
		return nil, nil
	}
	f, version, err := d.openVersioned("filter pipeline", m, 2)
	if err != nil {
		return nil, err
	}
	filters := make([]chunks.Filter, f.Uint(1))
	f.SkipIf(version == 1, 6)
	for i := range filters {
		filter, nameSize := &filters[i], uint64(0)
		filter.ID = uint16(f.Uint(2))
		if version == 1 || filter.ID >= firstNamedID {
			nameSize = f.Uint(2)
		}
		f.Take(2) // flags
		count := int(f.Uint(2))
		filter.Name = field.UntilZero(f.Bytes(nameSize))
		for len(filter.Values) < count && !f.Overrun {
			filter.Values = append(filter.Values, uint32(f.Uint(4)))
		}
		f.SkipIf(version == 1 && count%2 == 1, 4)
	}
	return filters, f.Err()
}
