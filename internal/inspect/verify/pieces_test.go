package verify_test

import (
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
)

func TestPiecesAreCheckedByTheirGuards(t *testing.T) {
	data := fixture.Random(1, 100)
	m := open(t, fixture.Write(t, fixture.Safetensors(map[string][]byte{"flat": data}), t.TempDir(),
		"rank.safetensors"))
	flat := &m.Header().Tensors[0].Parts[0]
	guard := func(name string, start int64, content []byte) tensor.Part {
		part := array.Range(array.Of(flat), start, start+40).Dense("").Parts[0]
		part.Name, part.Digest = name, &tensor.Digest{Algorithm: "crc32",
			Sum: fmt.Sprintf("%08x", crc32.ChecksumIEEE(content))}
		return part
	}
	joined := func(name string, starts ...int64) tensor.Tensor {
		boxes := &array.Boxes{Shape: tensor.Shape{5, 4}}
		boxes.Add([]int64{0, 0}, []int64{5, 2})
		boxes.Add([]int64{0, 2}, []int64{5, 2})
		whole := array.Assemble(tensor.Uint8, boxes, func(i int) *array.Array {
			return array.Range(array.Of(flat), starts[i], starts[i]+10)
		})
		return array.Cast(whole, tensor.Float32).Dense(name)
	}
	m = m.Derive(model.Change{Header: &tensor.Model{
		Guarded: []tensor.Part{guard("sound", 0, data[:40]),
			guard("damaged", 40, slices.Concat(data[40:79], []byte{^data[79]}))},
		Tensors: []tensor.Tensor{joined("a", 0, 30), joined("b", 10, 50), joined("c", 20, 85)},
	}})
	wantLines(t, m, "FAILED damaged: crc32 digest mismatch",
		"FAILED b: its piece in rank.safetensors is stored in damaged, which failed",
		"unchecked c: no checksum", "2 failures: 3 tensors, 240 B read; 1 checked")
}
