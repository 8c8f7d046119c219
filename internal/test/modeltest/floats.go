package modeltest

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"tensorfs/formats/tensor"
)

// RandomFloats returns a safetensors file of normally distributed float32. Its tensors lie in order of name.
func RandomFloats(shapes map[string]tensor.Shape) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	header := map[string]any{}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		start := len(data)
		count, _ := shapes[name].Elements()
		for range count {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(random.NormFloat64())))
		}
		header[name] = map[string]any{"dtype": "F32", "shape": shapes[name], "data_offsets": []int{start, len(data)}}
	}
	text, _ := json.Marshal(header) // strings and integers always encode
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}
