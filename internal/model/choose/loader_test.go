package choose_test

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/model/load"
)

// A file's content decides its format, so these can stand under any name.
var wanted, unwanted = ShardOf("a", "right"), ShardOf("a", "wrong")

func indexOf(shard string) []byte { return []byte(`{"weight_map": {"a": "` + shard + `"}}`) }

func naming(weights string) []byte { return []byte(`{"transformers_weights": "` + weights + `"}`) }

func serve(t *testing.T, dir string) string {
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return server.URL + "/"
}

func TestAFolderStandsForWhatItsLoaderTakes(t *testing.T) {
	const diffusers, side = "diffusion_pytorch_model", "value_head.safetensors"
	empty := []byte("{}")
	for name, c := range map[string]struct {
		Files
		needsListing bool
	}{
		"beside a side file": {Files: Files{"pytorch_model.bin": wanted, side: unwanted}},
		"sharded, beside a side file": {Files: Files{
			"pytorch_model.bin.index.json": indexOf("s.bin"), "s.bin": wanted, side: unwanted,
		}},
		"a variant":       {Files{"pytorch_model.fp16.bin": wanted, side: unwanted}, true},
		"without index":   {Files{"model-00001-of-00001.safetensors": wanted, side: unwanted}, true},
		"Meta's one rank": {Files{"consolidated.00.pth": wanted, side: unwanted}, true},
		"an adapter": {Files: Files{
			"adapter_model.safetensors": wanted, "adapter_config.json": empty, side: unwanted,
		}},
		"an adapter and a trainer's weights": {Files{
			"adapter_model.safetensors": wanted, "adapter_config.json": empty, "pytorch_model.bin": unwanted,
		}, true},
		"a base and its adapter": {Files: Files{
			"pytorch_model.bin": wanted, "config.json": empty,
			"adapter_model.safetensors": unwanted, "adapter_config.json": empty,
		}},
		"transformers takes the single file": {Files: Files{
			"model.safetensors": wanted, "model.safetensors.index.json": indexOf("s.safetensors"),
			"s.safetensors": unwanted,
		}},
		"diffusers takes the shards": {Files: Files{
			diffusers + ".safetensors": unwanted, diffusers + ".safetensors.index.json": indexOf("s.safetensors"),
			"s.safetensors": wanted,
		}},
		"the config tells the library": {Files: Files{
			"config.json": empty, "model.safetensors": wanted, diffusers + ".safetensors": unwanted,
		}},
		"named": {Files: Files{
			"config.json": naming("ema.safetensors"), "ema.safetensors": wanted, "model.safetensors": unwanted,
		}},
		"named index": {Files: Files{
			"config.json": naming("w/e.safetensors.index.json"), "w/e.safetensors.index.json": indexOf("s.safetensors"),
			"s.safetensors": wanted, "model.safetensors": unwanted,
		}},
		"damaged config": {Files: Files{"config.json": []byte("{"), "model.safetensors": wanted}},
		"merged beside its slices": {Files: Files{
			"pytorch_model.bin": wanted, "consolidated.00.pth": unwanted, "consolidated.01.pth": unwanted,
		}},
		"one rank's folder": {Files{"mp_rank_00/model_optim_rng.pt": wanted}, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := c.Write(t)
			WantContents(t, MustOpen(t, dir), map[string]string{"a": "right"})
			if !c.needsListing {
				WantContents(t, MustOpen(t, serve(t, dir)), map[string]string{"a": "right"})
			}
		})
	}
}

func TestAnAdapterComesFirstWhereOneIsWanted(t *testing.T) {
	dir := Files{
		"config.json": naming("model.safetensors"), "model.safetensors": unwanted, "adapter_model.bin": wanted,
	}.Write(t)
	m, err := load.Open(t.Context(), dir, load.Options{CacheDir: t.TempDir(), PrefersAdapter: true})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	WantContents(t, m, map[string]string{"a": "right"})
}

func TestNamedWeightsAreConfined(t *testing.T) {
	for _, named := range []string{
		"../w.safetensors", "/w.safetensors", ".w.safetensors", "sub/../model.safetensors", "notes.txt", "",
		"missing.safetensors",
	} {
		dir := Files{
			"w.safetensors": unwanted, "m/.w.safetensors": unwanted, "m/notes.txt": unwanted,
			"m/model.safetensors": unwanted, "m/config.json": naming(named),
		}.Write(t)
		WantRefusal(t, filepath.Join(dir, "m"), tensor.ErrMalformed, "transformers_weights")
	}
}

func TestAConvertedFolderThatKeptTheKeyOpens(t *testing.T) {
	const pageSize = 4096
	end := 8 + binary.LittleEndian.Uint64(wanted)
	padded := binary.LittleEndian.AppendUint64(nil, pageSize-8)
	padded = append(padded, wanted[8:end]...)
	padded = append(padded, bytes.Repeat([]byte(" "), pageSize-len(padded))...)
	padded = append(padded, wanted[end:]...)
	dir := Files{"config.json": naming("ema.safetensors"), "model.safetensors": padded}.Write(t)
	WantContents(t, MustOpen(t, dir), map[string]string{"a": "right"})
}

func TestParallelSlicesAreRefused(t *testing.T) {
	const rank0, rank1 = "iter_0000005/mp_rank_00/model_optim_rng.pt", "iter_0000005/mp_rank_01/model_optim_rng.pt"
	meta := Files{"consolidated.00.pth": unwanted, "consolidated.01.pth": unwanted,
		"head.safetensors": unwanted}.Write(t)
	megatron := Files{"latest_checkpointed_iteration.txt": []byte("5"), rank0: unwanted, rank1: unwanted}.Write(t)
	stages := Files{"mp_rank_00_000/w.pt": unwanted, "mp_rank_00_001/w.pt": unwanted}.Write(t)
	for _, dir := range []string{meta, megatron, filepath.Join(megatron, "iter_0000005"), stages} {
		WantRefusal(t, dir, tensor.ErrUnsupported, "tensor-parallel")
	}
	for _, slice := range []string{
		filepath.Join(meta, "consolidated.00.pth"), filepath.Join(megatron, rank0),
		filepath.Dir(filepath.Join(megatron, rank1)),
	} {
		if notes := MustOpen(t, slice).Notes(); len(notes) != 1 || !strings.Contains(notes[0], "only one") {
			t.Errorf("%s has the notes %q", slice, notes)
		}
	}
	if !choose.IsModel("13B", []string{"consolidated.00.pth", "consolidated.01.pth"}, nil) {
		t.Error("--all would list each slice as a model")
	}
}
