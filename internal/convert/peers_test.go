package convert

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

const layerBytes = 64 << 10

// fourLayers writes a model that has a shard for each layer. Each edit is an offset into all its bytes.
func fourLayers(t *testing.T, edits ...int) string {
	data := fixture.Random(1, 4*layerBytes)
	for _, at := range edits {
		data[at]++
	}
	tensors := map[string][]byte{}
	for i := range 4 {
		tensors[fmt.Sprint("l", i)] = data[i*layerBytes:][:layerBytes]
	}
	return modeltest.Files{"model.safetensors": fixture.Safetensors(tensors), "config.json": []byte("{}")}.Write(t)
}

func runPart(t *testing.T, m *model.Model, dir string, part Part) (Result, error) {
	return Run(t.Context(), m, Options{Out: dir, MaxShardSize: layerBytes, Part: part})
}

func wantOneRun(t *testing.T, m *model.Model, dir string) {
	t.Helper()
	whole := t.TempDir() + "/"
	must(runPart(t, m, whole, Part{}))
	if !maps.Equal(contents(dir), contents(whole)) || len(must(os.ReadDir(dir))) != len(must(os.ReadDir(whole))) {
		t.Errorf("the parts have left %v", must(os.ReadDir(dir)))
	}
}

func TestPartsOfTwoModelsNeverJoin(t *testing.T) {
	original := open(t, fourLayers(t))
	withMetadata := *original.Header()
	withMetadata.Metadata = map[string]any{"format": "np"}
	for name, other := range map[string]*model.Model{
		"a change in the first part's layer":  open(t, fourLayers(t, 0)),
		"a change in the second part's layer": open(t, fourLayers(t, layerBytes)),
		"a change between the samples":        open(t, fourLayers(t, 5000, layerBytes+5000)),
		"other metadata":                      original.Derive(model.Change{Header: &withMetadata}),
	} {
		for first := 1; first <= 2; first++ {
			dir := t.TempDir() + "/"
			must(runPart(t, original, dir, Part{first, 2}))
			before := contents(dir)
			_, err := runPart(t, other, dir, Part{3 - first, 2})
			if !errors.Is(err, fault.ErrMisuse) || !maps.Equal(contents(dir), before) {
				t.Errorf("%s, after part %d: got %v", name, first, err)
			}
			must(runPart(t, original, dir, Part{3 - first, 2}))
			wantOneRun(t, original, dir)
		}
	}
}

func TestPartsNeverJoinAcrossAnOverwriteThatKeepsSizeAndTime(t *testing.T) {
	source, dir := fourLayers(t), t.TempDir()+"/"
	must(runPart(t, open(t, source), dir, Part{1, 2}))

	time.Sleep(20 * time.Millisecond) // file clocks are coarse
	weights := filepath.Join(source, "model.safetensors")
	modTime := must(os.Stat(weights)).ModTime()
	edited := must(os.ReadFile(filepath.Join(fourLayers(t, 5000, layerBytes+5000), "model.safetensors")))
	must(0, os.WriteFile(weights, edited, 0o644))
	must(0, os.Chtimes(weights, modTime, modTime))

	if _, err := runPart(t, open(t, source), dir, Part{2, 2}); !errors.Is(err, fault.ErrMisuse) {
		t.Errorf("got %v", err)
	}
}

func TestPartsOfTwoModelsNeverJoinInARace(t *testing.T) {
	models := []*model.Model{open(t, fourLayers(t)), open(t, fourLayers(t, 5000, layerBytes+5000))}
	for range 20 {
		dir := t.TempDir() + "/"
		errs := make([]error, len(models))
		var running sync.WaitGroup
		for i, m := range models {
			running.Go(func() { _, errs[i] = runPart(t, m, dir, Part{i + 1, 2}) })
		}
		running.Wait()
		if errors.Join(errs...) == nil || lettersIn(dir) != "" {
			t.Fatalf("the folder loads, or no part has failed: %v", errs)
		}
	}
}

func TestOnlyTheLastPartComparesShardsAndOnlyThoseFromAnotherCopy(t *testing.T) {
	original := fourLayers(t)
	for source, comparisons := range map[string]int{original: 0, fourLayers(t): 1} {
		dir := t.TempDir() + "/"
		notes := must(runPart(t, open(t, source), dir, Part{1, 3})).Notes
		notes = append(notes, must(runPart(t, open(t, original), dir, Part{2, 3})).Notes...)
		last := must(runPart(t, open(t, original), dir, Part{3, 3})).Notes
		if len(notes) > 0 || len(last) != comparisons {
			t.Errorf("got the notes %q and %q", notes, last)
		}
		wantOneRun(t, open(t, original), dir)
	}
}

func TestAMissingShardIsRestoredOnlyFromTheSameModel(t *testing.T) {
	original, dir := open(t, fourLayers(t)), t.TempDir()+"/"
	must(runPart(t, original, dir, Part{}))
	must(0, os.Remove(dir+"model-00002-of-00004.safetensors"))
	if _, err := runPart(t, open(t, fourLayers(t, 5000)), dir, Part{2, 4}); !errors.Is(err, fault.ErrMisuse) {
		t.Errorf("got %v", err)
	}
	must(runPart(t, original, dir, Part{2, 4}))
	wantOneRun(t, original, dir)
}

func TestRecordsOfShardsThatWereRemovedDoNotCount(t *testing.T) {
	dir := t.TempDir() + "/"
	must(runPart(t, open(t, fourLayers(t)), dir, Part{1, 2}))
	for _, path := range must(filepath.Glob(dir + "[^.]*")) {
		must(0, os.Remove(path))
	}
	other := open(t, fourLayers(t, 0))
	must(runPart(t, other, dir, Part{2, 2}))
	must(runPart(t, other, dir, Part{1, 2}))
	wantOneRun(t, other, dir)
}
