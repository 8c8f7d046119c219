package togguf_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform/hfnames"
)

// wantOriginal checks that --hf-names gives each of the original's tensors back, and a config of its class.
func wantOriginal(t *testing.T, original, converted *model.Model, modelType string) {
	t.Helper()
	restored, err := hfnames.Restore(t.Context(), converted)
	if err != nil {
		t.Fatal(err)
	}
	isClose := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-6 }
	for _, want := range original.Header().Tensors {
		hasShape := slices.Equal(find(t, restored, want.Name).Shape, want.Shape)
		if !hasShape || !slices.EqualFunc(floats(t, restored, want.Name), floats(t, original, want.Name), isClose) {
			t.Errorf("%s does not come back", want.Name)
		}
	}
	settings, err := config.Read(t.Context(), restored, config.Name)
	if err != nil || settings.String("model_type") != modelType {
		t.Errorf("config.json has the model_type %s, %v", settings.Text("model_type"), err)
	}
}

func TestQwen35sValueHeadsAreTiled(t *testing.T) {
	const linear, full = "model.layers.0.linear_attn.", "model.layers.1.self_attn."
	source := llama(2).With(`"model_type": "qwen3_5_text", "full_attention_interval": 2, "linear_num_key_heads": 2,
		"linear_num_value_heads": 4, "linear_key_head_dim": 2, "linear_value_head_dim": 2`).
		Drop("0.self_attn").
		Add(linear+"in_proj_qkv.weight", 16, hidden).Add(linear+"in_proj_z.weight", 8, hidden).
		Add(linear+"in_proj_a.weight", 4, hidden).Add(linear+"in_proj_b.weight", 4, hidden).
		Add(linear+"conv1d.weight", 16, 1, 4).Add(linear+"A_log", 4).Add(linear+"dt_bias", 4).
		Add(linear+"norm.weight", 2).Add(linear+"out_proj.weight", hidden, 8).
		Add(full+"q_proj.weight", 64, hidden).Add(full+"q_norm.weight", 8).Add(full+"k_norm.weight", 8).
		Write(t)
	original, m := modeltest.MustOpen(t, source), written(t, source)

	var want []float32
	for row := range slices.Chunk(floats(t, original, linear+"out_proj.weight"), 8) {
		want = append(want, row[0], row[1], row[4], row[5], row[2], row[3], row[6], row[7])
	}
	if !slices.Equal(floats(t, m, "blk.0.ssm_out.weight"), want) {
		t.Error("the columns of ssm_out are not tiled")
	}
	logarithm := float64(floats(t, original, linear+"A_log")[2])
	if got := floats(t, m, "blk.0.ssm_a")[1]; got != float32(-math.Exp(logarithm)) {
		t.Errorf("ssm_a has %v for the logarithm %v", got, logarithm)
	}
	if floats(t, m, "output_norm.weight")[0] != floats(t, original, "model.norm.weight")[0]+1 {
		t.Error("a norm has not gained 1")
	}
	wantOriginal(t, original, m, "qwen3_5_text")
}

func TestGPTOSSsExpertsArePartedAndTransposed(t *testing.T) {
	const layer, experts = "model.layers.0.", "model.layers.0.mlp.experts."
	source := llama(1).With(`"model_type": "gpt_oss", "num_local_experts": 2, "num_experts_per_tok": 1`).
		Drop("mlp.").
		Add(layer+"self_attn.q_proj.bias", 32).Add(layer+"self_attn.k_proj.bias", 16).
		Add(layer+"self_attn.v_proj.bias", 16).Add(layer+"self_attn.o_proj.bias", hidden).
		Add(layer+"self_attn.sinks", 4).Add(layer+"mlp.router.weight", 2, hidden).Add(layer+"mlp.router.bias", 2).
		Add(experts+"gate_up_proj", 2, hidden, 64).Add(experts+"gate_up_proj_bias", 2, 64).
		Add(experts+"down_proj", 2, 32, hidden).Add(experts+"down_proj_bias", 2, hidden).
		Write(t)
	original, m := modeltest.MustOpen(t, source), written(t, source)

	fused, up := floats(t, original, experts+"gate_up_proj"), floats(t, m, "blk.0.ffn_up_exps.weight")
	for i, got := range up {
		expert, output, input := i/(32*hidden), i/hidden%32, i%hidden
		if got != fused[(expert*hidden+input)*64+2*output+1] {
			t.Fatalf("up differs at %d", i)
		}
	}
	if floats(t, m, "blk.0.ffn_gate_exps.bias")[32+5] != floats(t, original, experts+"gate_up_proj_bias")[64+10] {
		t.Error("the gate's bias is not the even outputs'")
	}
	find(t, m, "output.weight") // llama.cpp does not tie it in this architecture
	wantOriginal(t, original, m, "gpt_oss")
}

func TestPhi3sContextMustEndWithItsWindow(t *testing.T) {
	const layer, wayOut = "model.layers.0.", "phi3.context_length=100"
	source := llama(1).With(`"model_type": "phi3", "head_dim": 64, "sliding_window": 100`).
		Drop("_proj").
		Add(layer+"self_attn.qkv_proj.weight", 512, hidden).Add(layer+"self_attn.o_proj.weight", hidden, hidden).
		Add(layer+"mlp.gate_up_proj.weight", 64, hidden).Add(layer+"mlp.down_proj.weight", hidden, 32).
		Write(t)
	if _, err := open(t, source); !errors.Is(err, tensor.ErrUnsupported) || !strings.Contains(err.Error(), wayOut) {
		t.Errorf("got %v", err)
	}
	keys := written(t, source, "--set="+wayOut).Header().Metadata
	if got := keys["phi3.attention.sliding_window"]; got != uint32(100) {
		t.Errorf("the window is %v", got)
	}
}
