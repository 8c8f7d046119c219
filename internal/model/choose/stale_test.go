package choose_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
)

func TestAnIndexThatNamesNoneOfTheShardsGivesWay(t *testing.T) {
	const index = "model.safetensors.index.json"
	const first, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
	const ofThree = "model-00001-of-00003.safetensors"
	complete := Files{
		index: []byte(`{"weight_map": {"a": "` + ofThree + `", "c": "model-00003-of-00003.safetensors"}}`),
		first: ShardOf("a", "1"), second: ShardOf("b", "2"), "head.safetensors": unwanted,
	}
	dir := complete.Write(t)
	m := MustOpen(t, dir)
	WantContents(t, m, map[string]string{"a": "1", "b": "2"})
	if notes := strings.Join(m.Notes(), "\n"); !strings.Contains(notes, "names none of the shards") {
		t.Errorf("the notes are %q", notes)
	}
	WantRefusal(t, filepath.Join(dir, index), fs.ErrNotExist, ofThree)

	incomplete := maps.Clone(complete)
	delete(incomplete, second)
	for name, files := range map[string]Files{
		"the set is incomplete":    incomplete,
		"two sets":                 complete.With(Files{"model-00001-of-00001.safetensors": unwanted}),
		"a download is unfinished": complete.With(Files{ofThree: unwanted}),
	} {
		t.Run(name, func(t *testing.T) { WantRefusal(t, files.Write(t), fs.ErrNotExist, "-of-00003") })
	}

	const single = "diffusion_pytorch_model.safetensors"
	dir = Files{single: wanted, single + ".index.json": indexOf("gone.safetensors")}.Write(t)
	WantContents(t, MustOpen(t, dir), map[string]string{"a": "right"})
}

func TestAModelIsAsNewAsItsNewestShard(t *testing.T) {
	dir := Files{"model.safetensors.index.json": indexOf("s.safetensors"), "s.safetensors": wanted}.Write(t)
	later := time.Now().Add(time.Hour).Truncate(time.Second)
	if err := os.Chtimes(filepath.Join(dir, "s.safetensors"), later, later); err != nil {
		t.Fatal(err)
	}
	if got := MustOpen(t, dir).ModTime(); !got.Equal(later) {
		t.Errorf("got %v, want %v", got, later)
	}
}
