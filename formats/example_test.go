package formats_test

import (
	"bytes"
	"fmt"
	"log"

	"tensorfs/formats"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
)

func Example() {
	m, err := formats.Open("../testdata/written/written-safetensors.safetensors", nil)
	if err != nil {
		log.Panic(err)
	}
	defer m.Close()
	weight, err := m.Tensor("weight")
	if err != nil {
		log.Panic(err)
	}
	values, err := formats.Slice[float32](weight)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(m.Names(), weight.Shape(), values)
	// Output: [empty mask step weight] [2, 2] [1 -2 0.5 4]
}

func Example_writeSafetensors() {
	var w safetensors.Writer
	if err := w.Add("bias", tensor.FromSlice(tensor.Shape{3}, []float32{1, 2, 3})); err != nil {
		log.Panic(err)
	}
	var file bytes.Buffer
	if _, err := w.WriteTo(&file); err != nil { // or w.WriteFile(path)
		log.Panic(err)
	}
	fmt.Printf("%s\n", bytes.TrimSpace(file.Bytes()[8:file.Len()-12]))
	// Output: {"bias": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}
}

func Example_writeZT() {
	w, err := zt.NewWriter(&zt.Options{Version: "2", Digest: "sha256"})
	if err != nil {
		log.Panic(err)
	}
	if err := w.Add("ids", tensor.FromSlice(tensor.Shape{2}, []int32{4, 5})); err != nil {
		log.Panic(err)
	}
	var file bytes.Buffer
	if _, err := w.WriteTo(&file); err != nil {
		log.Panic(err)
	}
	m, err := formats.OpenBytes(file.Bytes(), nil)
	if err != nil {
		log.Panic(err)
	}
	defer m.Close()
	for t := range m.Tensors() {
		values, err := t.Float32()
		fmt.Println(t.Name(), t.DType(), values, err)
	}
	// Output: ids int32 [4 5] <nil>
}
