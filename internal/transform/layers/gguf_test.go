package layers_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/convert"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// ggufOf writes a GGUF with one tensor in each layer, whose bytes are the layer's number as text.
// keys are those of the architecture, and hold a uint32 or a []int32.
func ggufOf(t *testing.T, architecture string, layers int, keys map[string]any) string {
	const typeUint32, typeInt32, typeString, typeArray, typeI8 uint32 = 4, 5, 8, 9, 24
	const alignment = 32
	var file bytes.Buffer
	put := func(fields ...any) {
		for _, field := range fields {
			if text, isText := field.(string); isText {
				field = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
			}
			if err := binary.Write(&file, binary.LittleEndian, field); err != nil {
				t.Fatal(err)
			}
		}
	}
	put([]byte("GGUF"), uint32(3), uint64(layers), uint64(2+len(keys)))
	put("general.architecture", typeString, architecture)
	put(architecture+".block_count", typeUint32, uint32(layers))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if array, isArray := keys[key].([]int32); isArray {
			put(architecture+"."+key, typeArray, typeInt32, uint64(len(array)), array)
		} else {
			put(architecture+"."+key, typeUint32, keys[key])
		}
	}
	for layer := range layers {
		put(fmt.Sprintf("blk.%d.w", layer), uint32(1), uint64(2), typeI8, uint64(layer*alignment))
	}
	for layer := range layers {
		put(make([]byte, -file.Len()&(alignment-1)), fmt.Appendf(nil, "%02d", layer))
	}
	return fixture.Write(t, file.Bytes(), t.TempDir(), "model.gguf")
}

func TestAGGUFsKeysFollowIntoItsOutput(t *testing.T) {
	source := ggufOf(t, "a", 4, map[string]any{
		"attention.head_count_kv":   []int32{10, 11, 12, 13},
		"rope.dimension_sections":   []int32{1, 2, 3, 0},
		"leading_dense_block_count": uint32(1),
		"context_length":            uint32(4),
	})
	m, err := open(t, source, "--layers=0,0,3,1,3")
	if err != nil {
		t.Fatal(err)
	}
	out := t.TempDir() + "/out.gguf"
	if _, err := convert.Run(t.Context(), m, convert.Options{Out: out, IsGGUF: true}); err != nil {
		t.Fatal(err)
	}
	written := modeltest.MustOpen(t, out)
	modeltest.WantContents(t, written, map[string]string{
		"blk.0.w": "00", "blk.1.w": "00", "blk.2.w": "03", "blk.3.w": "01", "blk.4.w": "03",
	})
	for key, want := range map[string]string{
		"block_count": "uint32 5", "leading_dense_block_count": "uint32 2", "context_length": "uint32 4",
		"attention.head_count_kv": "[]int32 [10 10 13 11 13]", "rope.dimension_sections": "[]int32 [1 2 3 0]",
	} {
		if got := fmt.Sprintf("%T %[1]v", written.Header().Metadata["a."+key]); got != want {
			t.Errorf("%s is %s, want %s", key, got, want)
		}
	}
}

func TestAGGUFThatStoresMoreLayersThanItCountsGetsTheRightCount(t *testing.T) {
	for _, keys := range []map[string]any{nil, {"attention.head_count_kv": []int32{10, 11}}} {
		undercounted, err := open(t, ggufOf(t, "a", 4, keys), "--set=a.block_count=2")
		if err != nil {
			t.Fatal(err)
		}
		source := t.TempDir() + "/source.gguf"
		if _, err := convert.Run(t.Context(), undercounted, convert.Options{Out: source, IsGGUF: true}); err != nil {
			t.Fatal(err)
		}
		m, err := open(t, source, "--layers=0,1,1")
		if err != nil {
			t.Fatal(err)
		}
		metadata := m.Header().Metadata
		if got := metadata["a.block_count"]; got != uint32(3) {
			t.Errorf("block_count is %v, want 3", got)
		}
		if got := fmt.Sprint(metadata["a.attention.head_count_kv"]); keys != nil && got != "[10 11 11]" {
			t.Errorf("head_count_kv is %s, want [10 11 11]", got)
		}
	}
}

func TestWhatLlamaCppWouldRunWronglyIsRefused(t *testing.T) {
	gemma3 := ggufOf(t, "gemma3", 18, map[string]any{"attention.sliding_window": uint32(512)})
	afmoe := ggufOf(t, "afmoe", 4, map[string]any{"attention.sliding_window_pattern": []int32{1, 1, 1, 0}})
	rwkv := ggufOf(t, "rwkv6", 4, map[string]any{"rescale_every_n_layers": uint32(2)})
	indexed := ggufOf(t, "a", 4, map[string]any{"attention.indexer.types": []int32{1, 0, 1, 0}})
	for _, c := range []struct{ source, layers, says string }{
		{gemma3, "0-5,12-17", ""},
		{gemma3, "0,2-4", ""},
		{ggufOf(t, "baichuan", 32, nil), "0-29", "positions"},
		{ggufOf(t, "baichuan", 32, nil), "0-30,30", ""},
		{ggufOf(t, "exaone4", 64, nil), "0-59", "sliding window"},
		{ggufOf(t, "command-r", 40, nil), "0-39,0-23", "norms"},
		{ggufOf(t, "deepseek2", 27, nil), "0-23", "query projection"},
		{ggufOf(t, "deepseek2", 47, nil), "0-39", "router"},
		{ggufOf(t, "deepseek2", 47, map[string]any{"expert_gating_func": uint32(2)}), "0-39", ""},
		{ggufOf(t, "minicpm3", 4, nil), "0-2", "each layer's output"},
		{ggufOf(t, "minimax-01", 4, nil), "1,0,2,3", "its number"},
		{ggufOf(t, "glm-dsa", 4, map[string]any{"context_length": uint32(1 << 20)}), "0,2,3", "its number"},
		{ggufOf(t, "cohere2moe", 8, nil), "1-7", "every 4 layers"},
		{ggufOf(t, "smollm3", 8, nil), "1-7", "every 4 layers"},
		{afmoe, "1-3", "every 4 layers"},
		{rwkv, "0,2,3", "rescale_every_n_layers"},
		{rwkv, "0-2", ""},
		{ggufOf(t, "a", 4, map[string]any{"attention.kv_source_map": []int32{0, 0, 2, 2}}), "2-3", "kv_source_map"},
		{ggufOf(t, "a", 4, map[string]any{"attention.kv_source_layers": []int32{2}}), "1-3", "kv_source_layers"},
		{ggufOf(t, "a", 4, map[string]any{"hash_layer_count": uint32(1)}), "1,0", "come first"},
		{indexed, "0,1,3", "must still follow layer 2"},
		{indexed, "2-3", ""},
		{gemma3, "0-3,5-17", "every 6 layers"},
		{ggufOf(t, "gemma3", 18, nil), "0-3,5-17", ""},
		{ggufOf(t, "gemma2", 46, nil), "0-43", "46 layers"},
		{ggufOf(t, "a", 4, map[string]any{"attention.sliding_window_pattern": uint32(2)}), "1-3", "every 2 layers"},
		{ggufOf(t, "a", 4, map[string]any{"full_attention_interval": uint32(4)}), "1-3", "full_attention_interval"},
		{ggufOf(t, "a", 4, map[string]any{"leading_dense_block_count": uint32(1)}), "1,0", "come first"},
		{ggufOf(t, "a", 4, map[string]any{"attention.shared_kv_layers": uint32(2)}), "0-2", "shared_kv_layers"},
	} {
		_, err := open(t, c.source, "--layers="+c.layers)
		isRefused := errors.Is(err, tensor.ErrUnsupported) && strings.Contains(err.Error(), c.says)
		if c.says == "" && err != nil || c.says != "" && !isRefused {
			t.Errorf("%s: got %v, want %q", c.layers, err, c.says)
		}
	}
}
