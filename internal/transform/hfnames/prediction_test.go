package hfnames_test

import (
	"testing"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform/hfnames"
)

func TestQwen35sPredictionLayerIsLeftOut(t *testing.T) {
	keys := map[string]any{
		"general.architecture": "qwen35", "qwen35.block_count": uint32(2), "qwen35.nextn_predict_layers": uint32(1),
	}
	var tensors []fixture.GGUFTensor
	for _, name := range []string{"blk.0.attn_norm.weight", "blk.1.attn_norm.weight", "blk.1.nextn.enorm.weight"} {
		tensors = append(tensors, fixture.GGUFTensor{Name: name, Shape: []int64{1}, Data: make([]byte, 4)})
	}
	source := fixture.Write(t, fixture.GGUF(keys, tensors...), t.TempDir(), "m.gguf")
	m, err := hfnames.Restore(t.Context(), modeltest.MustOpen(t, source))
	if err != nil {
		t.Fatal(err)
	}
	modeltest.WantNote(t, m, "2 tensors of the layers for multi-token prediction")
	modeltest.WantContents(t, m, map[string]string{"model.layers.0.input_layernorm.weight": "\x00\x00\x80\xbf"})
}
