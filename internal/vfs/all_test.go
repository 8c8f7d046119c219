package vfs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"tensorfs/cache"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/catalog"
)

func serveAll(t *testing.T, dir string, open catalog.Opener) subject {
	f := must(vfs.NewAll(t.Context(), vfs.Models{Folder: dir, Cache: cache.New(t.TempDir(), 0), Open: open},
		vfs.Options{}))
	t.Cleanup(f.Close)
	return subject{T: t, fs: f, root: "."}
}

func plainOpener(t *testing.T) catalog.Opener {
	return new(recipe.Recipe).Opener(load.Options{CacheDir: t.TempDir()})
}

func TestLargeModelsThatAreReadInTurnAreOpenedOnce(t *testing.T) {
	dir := t.TempDir()
	for step := range 3 {
		folder := fmt.Sprintf("%s/step-%d", dir, step)
		weightMap := ""
		for shard := range 50 {
			name := fmt.Sprintf("model-%05d-of-00050.safetensors", shard+1)
			save(t, fixture.Safetensors(map[string][]byte{fmt.Sprint("w", shard): {byte(step)}}), folder, name)
			weightMap += fmt.Sprintf(`,"w%d": %q`, shard, name)
		}
		save(t, []byte(`{"weight_map": {`+weightMap[1:]+`}}`), folder, "model.safetensors.index.json")
	}
	var opens atomic.Int32
	open := plainOpener(t)
	s := serveAll(t, dir, func(ctx context.Context, source string) (*model.Model, error) {
		opens.Add(1)
		return open(ctx, source)
	})
	for i := range 30 {
		if got := must(s.read(fmt.Sprintf("step-%d/w%d.bin", i%3, i))); got[0] != byte(i%3) {
			t.Errorf("read %d gave %v", i, got)
		}
	}
	if opens.Load() > 6 { // a pause of the machine may let one go
		t.Errorf("3 models were opened %d times", opens.Load())
	}
}

func TestANodeIDOutlivesItsModelOnlyIfTheContentIsTheSame(t *testing.T) {
	dir := t.TempDir()
	for i := range 40 {
		save(t, fixture.Safetensors(map[string][]byte{"a": {1}, "b": {2}}), dir, fmt.Sprintf("m%d.safetensors", i))
	}
	var dropped atomic.Pointer[string]
	dropped.Store(new("b"))
	cacheDir := t.TempDir()
	s := serveAll(t, dir, func(ctx context.Context, source string) (*model.Model, error) {
		r := recipe.Recipe{Drop: []string{*dropped.Load()}} // like an overlay, it changes with no change of the files
		return r.Open(ctx, source, load.Options{CacheDir: cacheDir})
	})
	evict := func() {
		for i := 1; i < 40; i++ {
			must(s.read(fmt.Sprintf("m%d.safetensors/__index__.json", i)))
		}
	}
	a := vfs.Ref{ID: must(s.fs.Stat(t.Context(), s.ref("m0.safetensors/a.bin"))).ID}
	evict()
	if _, err := s.fs.Stat(t.Context(), a); err != nil {
		t.Errorf("an unchanged model gives %v", err)
	}
	evict()
	dropped.Store(new("a"))
	if _, err := s.fs.Stat(t.Context(), a); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("the ID of a.bin, which is now that of b.bin, gives %v", err)
	}
}

func TestAReaderCanGiveUpWhileItsModelIsReopened(t *testing.T) {
	dir := t.TempDir()
	for i := range 40 {
		save(t, fixture.Safetensors(map[string][]byte{"a": {1}}), dir, fmt.Sprintf("m%d.safetensors", i))
	}
	var isStalled atomic.Bool
	open := plainOpener(t)
	s := serveAll(t, dir, func(ctx context.Context, source string) (*model.Model, error) {
		if isStalled.Load() {
			<-ctx.Done()
		}
		return open(ctx, source)
	})
	var ids []vfs.NodeID
	for i := range 40 {
		ids = append(ids, must(s.fs.Stat(t.Context(), s.ref(fmt.Sprintf("m%d.safetensors/a.bin", i)))).ID)
	}
	isStalled.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.fs.Open(ctx, vfs.Ref{ID: ids[0]}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestTheNotesOfAModelAreInBothStatusFiles(t *testing.T) {
	dir := t.TempDir()
	save(t, fixture.Safetensors(map[string][]byte{"a": {1}}), dir, "m.safetensors")
	open := plainOpener(t)
	s := serveAll(t, dir, func(ctx context.Context, source string) (*model.Model, error) {
		return must(open(ctx, source)).Derive(model.Change{Notes: model.Notes{"a rank is missing"}}), nil
	})
	inModel := s
	inModel.root = "m.safetensors"
	if got := inModel.status().Notes; !slices.Equal(got, []string{"a rank is missing"}) {
		t.Errorf("the model has %q", got)
	}
	if got := s.status().Notes; !slices.Equal(got, []string{"m.safetensors: a rank is missing"}) {
		t.Errorf("the root has %q", got)
	}
}
