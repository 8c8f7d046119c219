package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// A ggufTable is the tensors of a GGUF that is to be written, with the metadata that goes with them.
type ggufTable struct {
	rows       []ggufRow
	metadata   map[string]any
	isAsStored bool // the tensors are exactly those of the source
}

type ggufRow struct {
	gguf.Record
	part     *tensor.Part
	tensor   *tensor.Tensor
	stored   *tensor.Tensor // the source's tensor that it is or is made from; an added one has an empty tensor here
	position int            // of stored in the source
}

// newGGUFTable keeps the source's order, and puts added tensors last. from is [model.Facts.From].
func newGGUFTable(m *tensor.Model, source *gguf.Source, from map[string][]string) (*ggufTable, error) {
	table := &ggufTable{isAsStored: len(m.Tensors) == len(source.Tensors)}
	index := indexSource(source)
	for i := range m.Tensors {
		row := ggufRow{tensor: &m.Tensors[i]}
		row.stored, row.position = index.find(row.tensor, from)
		err := row.fill(source, m.Metadata)
		if err == nil && i > 0 && m.Tensors[i-1].Name == row.Name {
			err = fault.Unsupported("two tensors have that name")
		}
		if err != nil {
			return nil, fmt.Errorf("GGUF cannot hold tensor %.100q: %w", row.tensor.Name, err)
		}
		table.rows = append(table.rows, row)
		table.isAsStored = table.isAsStored && row.isAsStored(source)
	}
	slices.SortStableFunc(table.rows, func(a, b ggufRow) int { return cmp.Compare(a.position, b.position) })
	table.metadata = table.withShapeKeys(source, m.Metadata)
	return table, table.checkFactors()
}

// A sourceIndex finds the positions of a source's tensors.
type sourceIndex struct {
	tensors []tensor.Tensor
	byName  map[string]int
	byStart map[fileOffset]int
}

type fileOffset struct {
	file   tensor.File
	offset int64
}

// startOf returns where the stored bytes of a dense tensor start, if it has any.
func startOf(t *tensor.Tensor) (start fileOffset, isStored bool) {
	if t.Layout != tensor.Dense || t.Size() == 0 || t.Parts[0].File == nil {
		return start, false
	}
	return fileOffset{file: t.Parts[0].File, offset: t.Parts[0].Offset}, true
}

func indexSource(source *gguf.Source) sourceIndex {
	index := sourceIndex{tensors: source.Tensors, byName: map[string]int{}, byStart: map[fileOffset]int{}}
	for i := range source.Tensors {
		index.byName[source.Tensors[i].Name] = i
		if start, isStored := startOf(&source.Tensors[i]); isStored {
			index.byStart[start] = i
		}
	}
	return index
}

// find returns the stored tensor that has t's bytes, or else the one that t is made from, or else the one of its name.
func (x sourceIndex) find(t *tensor.Tensor, from map[string][]string) (stored *tensor.Tensor, position int) {
	start, _ := startOf(t)
	position, found := x.byStart[start]
	if !found {
		name := t.Name
		if origins := from[t.Name]; origins != nil {
			name = origins[0]
		}
		position, found = x.byName[name]
	}
	if !found {
		return &tensor.Tensor{Parts: make([]tensor.Part, 1)}, len(x.tensors)
	}
	return &x.tensors[position], position
}

func (r *ggufRow) hasStoredBytes() bool {
	now, was := &r.tensor.Parts[0], &r.stored.Parts[0]
	isSameRange := now.File != nil && now.File == was.File && now.Offset == was.Offset && now.Size == was.Size
	return isSameRange && r.tensor.DType == r.stored.DType
}

func (r *ggufRow) isAsStored(source *gguf.Source) bool {
	shape, isReshaped := source.TableShapes[r.stored.Name]
	if !isReshaped {
		shape = r.stored.Shape
	}
	return r.hasStoredBytes() && r.Name == r.stored.Name && slices.Equal(r.Shape, shape)
}

// isReshaped reports whether the table gets ComfyUI's rows of 256 for this tensor, and a key its true shape.
func (r *ggufRow) isReshaped(source *gguf.Source, metadata map[string]any) bool {
	_, wasReshaped := source.TableShapes[r.stored.Name]
	hasKey := metadata[gguf.ShapeKeyPrefix+r.stored.Name] != nil
	return wasReshaped && hasKey && slices.Equal(r.tensor.Shape, r.stored.Shape)
}

// fill sets the record and the part. It refuses what ggml would refuse, unless the stored tensor has it too.
func (r *ggufRow) fill(source *gguf.Source, metadata map[string]any) error {
	const maxNameBytes, maxRank = 63, 4
	t := r.tensor
	if err := t.Err(); err != nil {
		return err
	}
	if t.Layout != tensor.Dense {
		return fault.Unsupported("its layout is %.40q, not dense", t.Layout)
	}
	dtype, shape := t.DType, t.Shape
	if r.hasStoredBytes() {
		dtype = tensor.DType(dtype.String()) // the gguf package's q8_1 is unknown only by its size
	}
	if r.isReshaped(source, metadata) {
		shape = source.TableShapes[r.stored.Name]
	}
	number, isKnown := gguf.TypeNumber(dtype)
	block, _ := dtype.Block()
	r.part = &t.Parts[0]
	r.Record = gguf.Record{Name: t.Name, Shape: shape, Type: number, Size: r.part.Size}
	switch columns := gguf.RowLength(shape); {
	case !isKnown:
		return fault.Unsupported("ggml has no type %.40q", t.DType)
	case len(t.Name) > maxNameBytes && t.Name != r.stored.Name:
		return fault.Misuse("its name has %d bytes, and ggml allows %d", len(t.Name), maxNameBytes)
	case len(shape) > max(maxRank, len(r.stored.Shape)):
		return fault.Unsupported("it has %d axes, and ggml allows %d", len(shape), maxRank)
	case columns%block.Elements != 0:
		return fault.Malformed("its rows of %d elements do not fill %s blocks of %d", columns, dtype, block.Elements)
	case source.BigEndian && !r.hasStoredBytes():
		return fault.Unsupported("the source is big-endian, and only its stored tensors are written back; " +
			"gguf-convert-endian makes it little-endian")
	case source.BigEndian:
		unswapped := *r.part
		unswapped.Steps = nil
		r.part = &unswapped
	}
	return nil
}

// withShapeKeys returns the metadata with ComfyUI's shape keys following their tensors, which may have been
// renamed, dropped or given another shape.
func (g *ggufTable) withShapeKeys(source *gguf.Source, metadata map[string]any) map[string]any {
	if len(source.TableShapes) == 0 {
		return metadata
	}
	updated := maps.Clone(metadata)
	for name := range source.TableShapes {
		delete(updated, gguf.ShapeKeyPrefix+name)
	}
	for _, row := range g.rows {
		if row.isReshaped(source, metadata) {
			updated[gguf.ShapeKeyPrefix+row.Name] = metadata[gguf.ShapeKeyPrefix+row.stored.Name]
		}
	}
	return updated
}

// checkFactors refuses a file in which llama.cpp would multiply a weight by the wrong factor, by none or twice.
func (g *ggufTable) checkFactors() error {
	storedNames := map[string]string{} // by the present names
	for _, row := range g.rows {
		storedNames[row.Name] = row.stored.Name
	}
	for _, row := range g.rows {
		if !values.HasFactor(row.stored) {
			continue
		}
		beside, hasFactor := storedNames[gguf.FactorName(row.Name)]
		factor := gguf.FactorName(row.stored.Name)
		switch needsFactor := values.TakesFactor(row.tensor.DType); {
		case needsFactor && (!hasFactor || beside != factor && beside != ""):
			return fault.Misuse("the weight %.100q would be parted from its factor %.100q; "+
				"keep the two as NAME.weight and NAME.scale, or add --dequantize", row.Name, factor)
		case !needsFactor && beside == factor:
			return fault.Misuse("the weight %.100q is now %s, and llama.cpp would still multiply it by %.100q; "+
				"remove that tensor", row.Name, row.tensor.DType, gguf.FactorName(row.Name))
		}
	}
	return nil
}
