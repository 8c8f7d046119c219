package zt_test

import (
	"fmt"
	"maps"
	"testing"

	"tensorfs/formats/tensor"
)

func csr(indptr, indices array) arrays {
	return arrays{"indptr": indptr, "indices": indices, "values": zeros("f32", "", len(indices.data))}
}

func TestBrokenCSRRefusesTheFile(t *testing.T) {
	for says, contents := range map[string]arrays{
		"exactly":        {"values": u32(1)},
		"both u32":       csr(zeros("u64", "", 24), u32(0)),
		"or both u64":    csr(zeros("i32", "", 12), zeros("i32", "", 4)),
		`"indptr" holds`: csr(u32(0, 1), u32(0)),
		`"values" holds`: {"indptr": u32(0, 1, 1), "indices": u32(0), "values": u32(1, 2)},
	} {
		_, err := parse(withLayout("zt.sparse_csr/1", []int{2, 2}, nil, contents))
		checkError(t, err, tensor.ErrMalformed, says)
	}
	_, err := parse(withLayout("zt.sparse_csr/1", []int{2}, nil, csr(u32(0, 0, 0), u32())))
	checkError(t, err, tensor.ErrMalformed, "matrix")
}

func TestLayouts(t *testing.T) {
	const coo, mx, quant, q8 = "zt.sparse_coo/1", "zt.mx/1", "zt.quant_group/1", "gguf.q8_0/1"
	blocks := func(changes m) m { return with(m{"block_size": 32, "scale_form": "e8m0_exponent"}, changes) }
	groups := func(changes m) m {
		return with(m{
			"bits": 4, "axis": 1, "group_size": 8, "scale_form": "f16_factors",
			"zero_point": m{"form": "implied", "value": -1},
			"packing":    m{"word": "u32", "order": "lsb_first", "per_word": 8},
		}, changes)
	}
	zeroed := func(packing string) m { return groups(m{"zero_point": m{"form": "tensor", "packing": packing}}) }
	ggml := func(elements, size int) m { return m{"elems_per_block": elements, "block_bytes": size} }
	data := func(size int) arrays { return arrays{"data": zeros("u8", "", size)} }
	fp4 := arrays{"data": zeros("u8", "f4_e2m1", 64), "scales": zeros("u8", "f8_e8m0", 4)}
	int4 := arrays{"data": zeros("i32", "", 64), "scales": zeros("f16", "", 32)}
	but := func(base arrays, name string, a array) arrays {
		changed := maps.Clone(base)
		changed[name] = a
		return changed
	}
	for _, c := range []struct {
		layout          string
		attributes      m
		contents        arrays
		want, violation string
	}{
		{coo, nil, arrays{"coords": u32(0, 0, 1, 0, 1, 0), "values": zeros("f16", "", 6)},
			"sparse_coo float16 [2, 3] [3]", ""},
		{coo, nil, arrays{"coords": u32(0, 0, 0), "values": u32(0)}, "sparse_coo uint32 [3] [1]", `"coords" holds`},
		{coo, nil, arrays{"coords": u32(0, 0), "values": u32(0, 0)}, "sparse_coo uint32 [2, 1] [2]", `"values" holds`},
		{coo, nil, arrays{"coords": zeros("i32", "", 8), "values": u32(0)}, "sparse_coo uint32 [2] [1]", "u32 or u64"},
		{mx, blocks(nil), fp4, "mx float4_e2m1fn [2, 64] [2, 2]", ""},
		{mx, blocks(m{"axis": 0, "block_size": 2}), but(fp4, "scales", zeros("u8", "f8_e8m0", 64)),
			"mx float4_e2m1fn [2, 64] [64]", ""},
		{mx, blocks(m{"axis": 2}), fp4, "mx float4_e2m1fn [128] [4]", `"axis"`},
		{mx, blocks(m{"block_size": 3}), fp4, "mx float4_e2m1fn [128] [4]", "do not divide"},
		{mx, blocks(nil), but(fp4, "data", zeros("u8", "", 128)), "mx uint8 [128] [4]", "data must be"},
		{mx, blocks(nil), but(fp4, "scales", zeros("u8", "", 4)), "mx float4_e2m1fn [128] [4]", "scales must be"},
		{quant, groups(nil), int4, "quant_group int32 [2, 8] [2, 8]", ""},
		{quant, groups(m{"group_size": 0}), but(int4, "scales", zeros("f16", "", 4)),
			"quant_group int32 [2, 8] [2]", ""},
		{quant, zeroed("plain"), but(int4, "zeros", zeros("u8", "", 16)), "quant_group int32 [2, 8] [2, 8] [2, 8]", ""},
		{quant, zeroed("same_as_data"), but(int4, "zeros", u32(0, 0)), "quant_group int32 [2, 8] [2, 8] [2, 1]", ""},
		{quant, zeroed("plain"), int4, "quant_group int32 [16] [16]", "exactly"},
		{quant, m{"group_size": 8}, int4, "quant_group int32 [16] [16]", `"bits"`},
		{quant, groups(m{"bits": 3}), int4, "quant_group int32 [16] [16]", "do not fill"},
		{quant, groups(m{"group_size": 0}), int4, "quant_group int32 [16] [16]", "each channel"},
		{quant, groups(m{"group_size": 16}), int4, "quant_group int32 [2, 8] [16]", `"scales" holds`},
		{q8, ggml(32, 34), data(136), "dense q8_0 [2, 64]", ""},
		{q8, ggml(32, 32), data(128), "dense ?q8_0 [2, 64]", "a block of q8_0"},
		{q8, ggml(32, 34), data(102), "dense ?q8_0 [2, 64]", "102 bytes are not"},
		{q8, nil, data(136), "dense ?q8_0 [2, 64]", "elems_per_block"},
		{"gguf.q9/1", ggml(64, 5), data(10), "dense ?q9 [2, 64]", ""},
		{"zt.dense/1", nil, data(3), "zt.dense/1 uint8 [3]", ""},
		{"zt.mx/2", nil, data(3), "mx/2 uint8 [3]", ""},
	} {
		t.Run(c.want+" "+c.violation, func(t *testing.T) {
			model := mustParse(t, withLayout(c.layout, []int{2, 64}, c.attributes, c.contents))
			found := &model.Tensors[0]
			got := found.Layout + " " + string(found.DType)
			for _, part := range found.Parts {
				got += fmt.Sprint(" ", part.Shape)
			}
			if got != c.want || found.Err() != nil {
				t.Errorf("got %s, %v", got, found.Err())
			}
			checkRules(t, model, c.violation)
		})
	}
}
