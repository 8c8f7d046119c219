package deepspeed_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
)

var cases = []string{"deepspeed/stage1", "deepspeed/bf16-optimizer", "deepspeed/stage2", "deepspeed/stage3"}

const soleModel = "mp_rank_00_model_states.pt"

func optimizer(rank int) string {
	return fmt.Sprintf("zero_pp_rank_%d_mp_rank_00_optim_states.pt", rank)
}
func modelOf(rank int) string { return fmt.Sprintf("zero_pp_rank_%d_%s", rank, soleModel) }

func TestKnownAnswers(t *testing.T) {
	for _, name := range cases {
		m := MustOpen(t, fixture.Path(name))
		WantAnswers(t, m, name)
		WantNote(t, m, "again.weight")
		header := m.Header()
		report := verify.Run(t.Context(), header, m.Store(), nil)
		if header.Format != "deepspeed" || header.Metadata["global_steps"] != int64(2) ||
			!report.OK || len(report.Unchecked) > 0 {
			t.Errorf("%s: %s, %v, %+v", name, header.Format, header.Metadata, report)
		}
		for i, first := range model.FindTies(header.Tensors) {
			if name := header.Tensors[i].Name; (int(first) != i) != (name == "head.weight") {
				t.Errorf("%s is tied to %s", name, header.Tensors[first].Name)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	two := FolderOf(t, "deepspeed/stage2/global_step2")
	three := FolderOf(t, "deepspeed/stage3/global_step2")
	beside := func(name string) Files { return two.With(Files{name: {}}) }
	pipeline := beside("layer_01-model_00-model_states.pt").With(Files{"mp_rank_01_model_states.pt": {}})
	const stepTwo, stepThree = "\x00\x00\x00\x40", "\x00\x00\x40\x40" // as float32
	for words, c := range map[string]struct {
		Files
		kind error
	}{
		optimizer(0):               {two.With(Files{optimizer(0): nil}), fs.ErrNotExist},
		optimizer(2):               {two.With(Files{optimizer(2): nil}), fs.ErrNotExist},
		soleModel:                  {two.With(Files{soleModel: nil}), fs.ErrNotExist},
		modelOf(2):                 {three.With(Files{modelOf(2): nil}), fs.ErrNotExist},
		optimizer(1):               {two.With(Files{optimizer(1): two[optimizer(1)][:2000]}), tensor.ErrTruncated},
		"left from another run":    {beside(optimizer(3)), tensor.ErrMalformed},
		"different runs; move":     {beside("bf16_" + optimizer(0)), tensor.ErrMalformed},
		"saved as " + optimizer(0): {two.With(Files{optimizer(1): two[optimizer(0)]}), tensor.ErrMalformed},
		"the optimizer's step":     {two.Edited(t, optimizer(1), stepTwo, stepThree), tensor.ErrMalformed},
		"global_steps":             {three.Edited(t, modelOf(1), "global_steps", "global_stepz"), tensor.ErrMalformed},
		"names and shapes":         {three.Edited(t, modelOf(1), "fixed.bias", "fixed.bIas"), tensor.ErrMalformed},
		"ds_version":               {two.Edited(t, optimizer(1), "0.20.3", "0.20.4"), tensor.ErrMalformed},
		"does not fit":             {two.Edited(t, soleModel, "K\x07K\x05\x86", "K\x05K\x05\x86"), tensor.ErrMalformed},
		"tensor parallelism":       {beside("mp_rank_01_model_states.pt"), tensor.ErrUnsupported},
		"pipeline parallelism":     {pipeline, tensor.ErrUnsupported},
		"expert parallelism":       {beside("layer_0_expert_1_mp_rank_00_model_states.pt"), tensor.ErrUnsupported},
		"NVMe":                     {beside("offloaded_tensors/rank0/0.tensor.swp"), tensor.ErrUnsupported},
		"universal": {Files{modelOf(0): three[modelOf(0)], "zero/gain/fp32.pt": {}},
			tensor.ErrUnsupported},
	} {
		t.Run(strings.Fields(words)[0], func(t *testing.T) { WantRefusal(t, c.Write(t), c.kind, words) })
	}
}

func TestAModelFileWithoutZeROStaysATorchFile(t *testing.T) {
	m := MustOpen(t, Files{soleModel: FolderOf(t, "deepspeed/stage2/global_step2")[soleModel]}.Write(t))
	if found, _ := m.Find("module.gain"); found == nil || m.Header().Format != "torch" {
		t.Errorf("it opens as %s", m.Header().Format)
	}
}

func FuzzFiles(f *testing.F) { FuzzFolders(f, cases...) }
