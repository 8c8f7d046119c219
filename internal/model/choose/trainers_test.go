package choose_test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
)

// bothWays gives a folder on disk, and on a server that cannot list it.
func bothWays(t *testing.T, files Files) []string {
	dir := files.Write(t)
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return []string{dir + "/", server.URL + "/"}
}

func TestARunOfVerlLeadsToItsActor(t *testing.T) {
	other := FolderOf(t, "ranks/placements")
	step := func(actor Files) Files {
		policy := actor.With(Files{"optim_world_size_4_rank_0.pt": {}}).Under("actor")
		return policy.With(other.Under("critic")).With(Files{"data.pt": {}})
	}
	run := step(other).Under("global_step_9").With(step(FolderOf(t, "ranks/fsdp2")).Under("global_step_10"))
	WantAnswers(t, MustOpen(t, run.Write(t)), "ranks/fsdp2")

	run = run.With(step(other).Under("global_step_11")).With(Files{"latest_checkpointed_iteration.txt": []byte("10")})
	for _, top := range bothWays(t, run) {
		for _, folder := range []string{"", "global_step_10/", "global_step_10/actor/"} {
			WantAnswers(t, MustOpen(t, top+folder), "ranks/fsdp2")
		}
	}
	WantNote(t, MustOpen(t, run.Write(t)), "critic")
}

func TestATrainersFolder(t *testing.T) {
	files := FolderOf(t, "deepspeed/stage3").With(Files{"scheduler.pt": {}, "rng_state_0.pth": {},
		"training_args.bin": {}})
	for _, top := range bothWays(t, files) {
		WantAnswers(t, MustOpen(t, top), "deepspeed/stage3")
	}
	universal := Files{"global_step2_universal/mp_rank_00_model_states.pt": {}}
	WantAnswers(t, MustOpen(t, files.With(universal).Write(t)), "deepspeed/stage3")

	m := MustOpen(t, files.With(Files{"model.safetensors": ShardOf("a", "1")}).Write(t))
	WantContents(t, m, map[string]string{"a": "1"})
	WantNote(t, m, "a training checkpoint in global_step2/")
}

func TestAModelBesideACheckpointComesFirst(t *testing.T) {
	saved, shard := FolderOf(t, "torch")["dtypes.pt"], ShardOf("a", "1")
	models := Files{"pytorch_model.bin": saved, "ema.pt": saved, "weights": shard,
		"hf/model.safetensors": shard, "hf/ema.pt": saved}
	for _, name := range []string{"dcp/boxes", "orbax/default", "orbax/plain", "tensorflow/saved-model"} {
		for _, place := range []string{"", "step-1", "run/step-1"} {
			for model, content := range models {
				m := MustOpen(t, FolderOf(t, name).Under(place).With(Files{model: content}).Write(t))
				if got := m.Header().Tensors[0].Parts[0].File; got == nil || got.Name() != path.Base(model) {
					t.Errorf("%s in %q beside %s opens as %s", name, place, model, m.Header().Format)
				}
				WantNote(t, m, "the folder also holds a")
			}
		}
	}
	WantNote(t, MustOpen(t, FolderOf(t, "dcp/boxes").With(Files{"ema.pt": saved}).Write(t)), "/.metadata")
}

func TestATrainersStateIsNoModel(t *testing.T) {
	saved, settings := FolderOf(t, "torch")["dtypes.pt"], []byte("\x80\x02}.")
	for _, state := range []Files{{"common.pt": saved}, {"rng_0.pt": saved}, {"train/extra_state.pt": saved},
		{"args.pt": settings}, {"assets/table.bin": {1}}} {
		WantAnswers(t, MustOpen(t, FolderOf(t, "dcp/boxes").With(state).Write(t)), "dcp/boxes")
	}
	// Among the files of the ranks, another of their format does not stand out.
	for _, name := range []string{"ranks/fsdp2", "dcp/shards"} {
		m := MustOpen(t,
			FolderOf(t, name).With(Files{"ema.pt": saved, "huggingface/model.safetensors": ShardOf("a", "1")}).Write(t))
		WantAnswers(t, m, name)
		WantNote(t, m, "also holds ema.pt, huggingface")
	}
}
