package hfnames

import (
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// A joinedPair is two matrices of Qwen3.5's linear attention, whose rows recent converters put into one tensor.
type joinedPair struct {
	first, second string
	// secondRows is the key that counts the rows of the second.
	secondRows string
}

var joinedPairs = map[string]joinedPair{
	"attn_qkv_gate.weight":  {first: "attn_qkv.weight", second: "attn_gate.weight", secondRows: "ssm.inner_size"},
	"ssm_beta_alpha.weight": {first: "ssm_beta.weight", second: "ssm_alpha.weight", secondRows: "ssm.time_step_rank"},
}

// splitJoined returns the model with each such tensor as the two that every version of llama.cpp takes.
func (g *gguf) splitJoined() (*model.Model, error) {
	if !g.hasLinearAttention() {
		return g.Model, nil
	}
	e := transform.NewEdit(g.Model)
	for i := range g.Header().Tensors {
		t := &g.Header().Tensors[i]
		if err := g.addSplit(e, t); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return e.Model()
}

func (g *gguf) addSplit(e *transform.Edit, t *tensor.Tensor) error {
	for ending, pair := range joinedPairs {
		layer, isJoined := strings.CutSuffix(t.Name, "."+ending)
		if !isJoined {
			continue
		}
		rows := g.ggufKeys().Size(pair.secondRows)
		if len(t.Shape) != 2 || rows == 0 || rows >= t.Shape[0] {
			return fault.Malformed("the shape %v does not fit %s", t.Shape, pair.secondRows)
		}
		whole, boundary := transform.Exact(t), t.Shape[0]-rows
		e.Compute(layer+"."+pair.first, array.RowRange(whole, 0, boundary), t.DType, t)
		e.Compute(layer+"."+pair.second, array.RowRange(whole, boundary, t.Shape[0]), t.DType, t)
		return nil
	}
	e.Keep(t)
	return nil
}
