package choose_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	. "tensorfs/internal/test/modeltest"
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
		return actor.With(Files{"optim_world_size_4_rank_0.pt": {}}).Under("actor").With(other.Under("critic")).With(Files{"data.pt": {}})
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
	files := FolderOf(t, "deepspeed/stage3").With(Files{"scheduler.pt": {}, "rng_state_0.pth": {}, "training_args.bin": {}})
	for _, top := range bothWays(t, files) {
		WantAnswers(t, MustOpen(t, top), "deepspeed/stage3")
	}
	universal := Files{"global_step2_universal/mp_rank_00_model_states.pt": {}}
	WantAnswers(t, MustOpen(t, files.With(universal).Write(t)), "deepspeed/stage3")

	m := MustOpen(t, files.With(Files{"model.safetensors": ShardOf("a", "1")}).Write(t))
	WantContents(t, m, map[string]string{"a": "1"})
	WantNote(t, m, "a training checkpoint in global_step2/")
}
