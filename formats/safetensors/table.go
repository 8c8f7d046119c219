package safetensors

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// The number of tensors is known only at the end of the header. They are stored in fixed-size slabs, which are never
// reallocated, so growing makes no garbage.
const (
	slabParts     = 512
	slabDims      = 2 << 10
	slabNameBytes = 16 << 10
)

// table collects tensor records. Until they become tensors, each is a Part that holds the tensor's name and an Offset
// that counts from dataStart.
type table struct {
	file      tensor.File
	dataStart int64

	count int
	parts []*[slabParts]tensor.Part
	dims  []int64
	names strings.Builder
}

func (t *table) add(e *tensorRecord) error {
	if err := limit.Tensors.Check(uint64(t.count) + 1); err != nil {
		return err
	}
	if t.count%slabParts == 0 {
		t.parts = append(t.parts, new([slabParts]tensor.Part))
	}
	part := &t.part(t.count)[0]
	part.Name = t.keepName(e.name)
	part.DType = stheader.DType(e.dtype)
	part.Shape = t.keepShape(e.shape)
	part.Offset, part.Length = e.offsets[0], e.offsets[1]-e.offsets[0]
	t.count++
	return nil
}

// part returns the i-th record as a slice of length one.
func (t *table) part(i int) []tensor.Part {
	at := i % slabParts
	return t.parts[i/slabParts][at : at+1 : at+1]
}

func (t *table) keepName(name []byte) string {
	if t.names.Cap()-t.names.Len() < len(name) {
		t.names.Reset()
		t.names.Grow(max(slabNameBytes, len(name)))
	}
	start := t.names.Len()
	t.names.Write(name)
	return t.names.String()[start:]
}

func (t *table) keepShape(shape []int64) tensor.Shape {
	if len(t.dims) <= len(shape) {
		t.dims = make([]int64, slabDims)
	}
	n := copy(t.dims, shape)
	kept := t.dims[:n:n]
	t.dims = t.dims[n:]
	return kept
}

// byName returns the index of each name's last record, sorted by name.
func (t *table) byName() []int {
	order := make([]int, t.count)
	for i := range order {
		order[i] = i
	}
	compareNames := func(a, b int) int { return strings.Compare(t.part(a)[0].Name, t.part(b)[0].Name) }
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(compareNames(a, b), b-a) })
	return slices.CompactFunc(order, func(a, b int) bool { return compareNames(a, b) == 0 })
}

// tensors checks the records against the file and each other. The table must not be used afterwards.
func (t *table) tensors() ([]tensor.Tensor, error) {
	order := t.byName()
	tensors := make([]tensor.Tensor, len(order))
	var fileEnd int64
	for i, index := range order {
		parts := t.part(index)
		part := &parts[0]
		tensors[i] = tensor.Tensor{
			Name: part.Name, DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: parts,
		}
		if max(part.Offset, part.Offset+part.Length) > math.MaxInt64-t.dataStart {
			return nil, fault.Malformed("tensor %.200q: %s lie beyond the end of any file", part.Name, offsetsKey)
		}
		if err := measure(part); err != nil {
			return nil, err
		}
		part.Name, part.File = "", t.file
		part.Offset += t.dataStart
		fileEnd = max(fileEnd, part.Offset+part.Length)
	}
	if fileEnd > t.file.Size() {
		return nil, fault.TooShort(t.file.Size(), fileEnd)
	}
	if err := refuseSecondFile(t.file, max(fileEnd, t.dataStart)); err != nil {
		return nil, err
	}
	refuseOverlaps(tensors)
	return tensors, nil
}
