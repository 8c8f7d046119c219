package view

import (
	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// NewGGUF lays a GGUF model out as one file. It reads the source's headers, and no data.
func NewGGUF(m *tensor.Model, facts *model.Facts) (*File, error) {
	if facts.GGUF == nil || facts.GGUF.Restoration != nil {
		return nil, fault.Misuse("the model does not have a GGUF's names and keys")
	}
	source, err := gguf.Describe(facts.GGUF.File, facts.GGUF.Folder)
	if err != nil {
		return nil, err
	}
	table, err := newGGUFTable(m, source, facts.From)
	if err != nil {
		return nil, err
	}
	header, err := gguf.NewHeader(source, table.metadata)
	if err != nil {
		return nil, err
	}
	if table.isAsStored && header.IsAsStored {
		// The stored file is served whole, with whatever else its writer has left in it.
		size := source.First.Size()
		whole := &tensor.Part{DType: tensor.Uint8, Shape: tensor.Shape{size}, Size: size,
			File: source.First, Length: size}
		return joinPieces(nil, []ggufPiece{{part: whole, size: size}}), nil
	}
	encoded := header.Encode(len(table.rows), func(i int) *gguf.Record { return &table.rows[i].Record })
	var pieces []ggufPiece
	padAfter := func(size int64) {
		if padding := header.Padding(size); padding > 0 {
			pieces = append(pieces, ggufPiece{size: padding})
		}
	}
	padAfter(int64(len(encoded)))
	for _, row := range table.rows {
		pieces = append(pieces, ggufPiece{name: row.Name, part: row.part, size: row.Size})
		padAfter(row.Size)
	}
	return joinPieces(encoded, pieces), nil
}

// A ggufPiece is a tensor's data or padding.
type ggufPiece struct {
	name string
	part *tensor.Part // nil for padding
	size int64
}

func joinPieces(header []byte, pieces []ggufPiece) *File {
	describe := func(i int) (string, int64) { return pieces[i].name, pieces[i].size }
	return newFile(header, len(pieces), describe, func(i int) *array.Array {
		if pieces[i].part == nil {
			return array.Constant[uint8](0, tensor.Shape{pieces[i].size})
		}
		return array.Of(pieces[i].part)
	})
}
