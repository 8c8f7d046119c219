package listing

import (
	"strings"
	"testing"

	"tensorfs/formats/tensor"
)

func taken(name string, consumers ...any) tensor.Tensor {
	t := dense(name, 2)
	t.Attributes = map[string]any{"consumers": consumers}
	return t
}

func TestPrintShowsConsumers(t *testing.T) {
	query := map[string]any{"node": "/encoder/layer.0/attention/self/query/MatMul", "op": "MatMul", "input": 1}
	unnamed := map[string]any{"output": "y\x1b", "op": "Add", "input": 0}
	model := &tensor.Model{Format: "onnx", Tensors: []tensor.Tensor{
		taken("bias", unnamed, query, query), taken("odd", 7), taken("onnx::MatMul_1489", query), dense("unused", 2),
	}}
	const wide = `
NAME               DTYPE     SHAPE  SIZE  ENCODING  USED BY
bias               bfloat16  [2]     4 B  raw       y\x1b (Add) (+2 more)
odd                bfloat16  [2]     4 B  raw
onnx::MatMul_1489  bfloat16  [2]     4 B  raw       /encoder/layer.0/attention/self/query/MatMul
unused             bfloat16  [2]     4 B  raw
`
	const narrow = `
NAME               DTYPE     SHAPE  SIZE  ENCODING
bias               bfloat16  [2]     4 B  raw
  ^ used by y\x1b (Add) (+2 more)
odd                bfloat16  [2]     4 B  raw
onnx::MatMul_1489  bfloat16  [2]     4 B  raw
  ^ used by /encoder/layer.0/attention/self/query/MatMul
unused             bfloat16  [2]     4 B  raw
`
	for columns, want := range map[int]string{0: wide, 96: wide, 95: narrow, 80: narrow} {
		if got := printed(t, model, tieMap{}, columns); !strings.Contains(got, want) {
			t.Errorf("%d columns: got\n%s\nwant%s", columns, got, want)
		}
	}
}

func TestLongConsumerFitsAndKeepsItsLayer(t *testing.T) {
	node := map[string]any{"node": "/layers.7/" + strings.Repeat("模\n", 999), "op": strings.Repeat("x", 999)}
	model := &tensor.Model{Tensors: []tensor.Tensor{taken("w", node, node)}}
	_, rest, _ := strings.Cut(printed(t, model, tieMap{}, 80), " raw\n")
	line, _, _ := strings.Cut(rest, "\n")
	width := len([]rune(line)) + strings.Count(line, "模")
	if width > 80 || !strings.HasPrefix(line, "  ^ used by /layers.7/") || !strings.HasSuffix(line, " (+1 more)") {
		t.Errorf("%d columns: %q", width, line)
	}
}
