package view

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// NewGGUF lays the model of a GGUF source out as one GGUF file. It reads the source's headers, and no data.
func NewGGUF(m *tensor.Model, facts *model.Facts) (*File, error) {
	switch {
	case facts.GGUF == nil:
		return nil, fault.Misuse("GGUF is written only from a GGUF source, and this is %s; llama.cpp's convert_hf_to_gguf.py makes one "+
			"from a loader's folder, such as a mount's .tensorfs/safetensors", m.Format)
	case facts.GGUF.HasHFNames:
		return nil, fault.Misuse("with --hf-names, a GGUF would have names and rows that llama.cpp cannot load; leave the flag out")
	}
	source, err := facts.GGUF.Describe()
	if err != nil {
		return nil, err
	}
	entries, isAsStored, err := ggufEntries(m.Tensors, source, facts.From)
	if err != nil {
		return nil, err
	}
	header, err := gguf.NewHeader(source, m.Metadata)
	if err != nil {
		return nil, err
	}
	type piece struct {
		name string
		part *tensor.Part // nil for padding
		size int64
	}
	var text []byte
	var pieces []piece
	if size := source.First.Size(); isAsStored && header.IsAsStored { // with whatever else its writer has left in it
		pieces = append(pieces, piece{"", &tensor.Part{DType: tensor.Uint8, Shape: tensor.Shape{size}, Size: size, File: source.First, Length: size}, size})
	} else {
		pad := func(size int64) {
			if padding := header.Padding(size); padding > 0 {
				pieces = append(pieces, piece{size: padding})
			}
		}
		text = header.Encode(len(entries), func(i int) *gguf.Entry { return &entries[i].Entry })
		pad(int64(len(text)))
		for _, e := range entries {
			pieces = append(pieces, piece{e.Name, e.part, e.Size})
			pad(e.Size)
		}
	}
	return newFile(text, len(pieces), func(i int) (string, int64) { return pieces[i].name, pieces[i].size }, func(i int) *array.Array {
		if pieces[i].part == nil {
			return array.Constant[uint8](0, tensor.Shape{pieces[i].size})
		}
		return array.Of(pieces[i].part)
	}), nil
}

type ggufEntry struct {
	gguf.Entry
	part     *tensor.Part
	position int // in the source
}

// A place is where stored bytes start.
type place struct {
	file   tensor.File
	offset int64
}

// ggufEntries puts each tensor where the source has it or what it is made from, and added ones last.
func ggufEntries(tensors []tensor.Tensor, source *gguf.Source, from map[string][]string) (entries []ggufEntry, isAsStored bool, err error) {
	byName, byPlace := map[string]int{}, map[place]int{}
	for i, t := range source.Tensors {
		if byName[t.Name] = i; t.Size() > 0 {
			byPlace[place{t.Parts[0].File, t.Parts[0].Offset}] = i
		}
	}
	isAsStored = len(tensors) == len(source.Tensors)
	for i := range tensors {
		t := &tensors[i]
		position, found := 0, false
		if t.Layout == tensor.Dense && t.Size() > 0 && t.Parts[0].File != nil {
			position, found = byPlace[place{t.Parts[0].File, t.Parts[0].Offset}]
		}
		if origins := from[t.Name]; !found && origins != nil {
			position, found = byName[origins[0]]
		} else if !found {
			position, found = byName[t.Name]
		}
		stored := &tensor.Tensor{Parts: make([]tensor.Part, 1)}
		if found {
			stored = &source.Tensors[position]
		} else {
			position = len(source.Tensors)
		}
		e, isSame, err := newGGUFEntry(t, stored, source.BigEndian)
		if err == nil && i > 0 && tensors[i-1].Name == t.Name {
			err = fault.Unsupported("two tensors have that name")
		}
		if err != nil {
			return nil, false, fmt.Errorf("GGUF cannot hold tensor %.100q: %w", t.Name, err)
		}
		e.position = position
		entries, isAsStored = append(entries, e), isAsStored && isSame
	}
	slices.SortStableFunc(entries, func(a, b ggufEntry) int { return cmp.Compare(a.position, b.position) })
	return entries, isAsStored, nil
}

// newGGUFEntry refuses what ggml would, unless the stored tensor has it too. isSame says that t is just that tensor.
func newGGUFEntry(t, stored *tensor.Tensor, bigEndian bool) (e ggufEntry, isSame bool, err error) {
	const longestName, highestRank = 63, 4
	if err := t.Err(); err != nil {
		return e, false, err
	} else if t.Layout != tensor.Dense {
		return e, false, fault.Unsupported("its layout is %.40q, not dense", t.Layout)
	}
	part, was := &t.Parts[0], &stored.Parts[0]
	hasStoredBytes := part.Computed == nil && part.File == was.File && part.Offset == was.Offset && part.Size == was.Size && t.DType == stored.DType
	dtype := t.DType
	if hasStoredBytes {
		dtype = tensor.DType(dtype.String()) // the gguf package's q8_1 is unknown only by its size
	}
	number, isKnown := gguf.TypeNumber(dtype)
	block, _ := dtype.Block()
	switch {
	case !isKnown:
		err = fault.Unsupported("ggml has no type %.40q", t.DType)
	case len(t.Name) > longestName && t.Name != stored.Name:
		err = fault.Misuse("its name has %d bytes, and ggml allows %d", len(t.Name), longestName)
	case len(t.Shape) > max(highestRank, len(stored.Shape)):
		err = fault.Unsupported("it has %d axes, and ggml allows %d", len(t.Shape), highestRank)
	case gguf.RowLength(t.Shape)%block.Elements != 0:
		err = fault.Malformed("its rows of %d elements do not fill %s blocks of %d", gguf.RowLength(t.Shape), dtype, block.Elements)
	case bigEndian && !hasStoredBytes:
		err = fault.Unsupported("the source is big-endian, and only its stored tensors are written back; gguf-convert-endian makes it little-endian")
	case bigEndian:
		unswapped := *part
		unswapped.Steps, part = nil, &unswapped
	}
	e = ggufEntry{Entry: gguf.Entry{Name: t.Name, Shape: t.Shape, Type: number, Size: part.Size}, part: part}
	return e, hasStoredBytes && t.Name == stored.Name && slices.Equal(t.Shape, stored.Shape), err
}
