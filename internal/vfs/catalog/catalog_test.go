package catalog_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"tensorfs/cache"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/catalog"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write makes a file that looks finished.
func write(t *testing.T, path string, data []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o644))
	check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
}

func weights(value byte) []byte {
	return fixture.Safetensors(map[string][]byte{"a": {value}, "b": {9}})
}

func opener(t *testing.T, r recipe.Recipe) catalog.Opener {
	return r.Opener(load.Options{CacheDir: t.TempDir()})
}

func TestModelsAreFoundByNameInNaturalOrder(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"step-10/model.safetensors", "step-9/model.safetensors", "exports/a.safetensors",
		".hidden/model.safetensors", "tmp-checkpoint-11/model.safetensors",
		"models--owner--name/snapshots/old/model.safetensors", "models--owner--name/snapshots/new/model.safetensors",
	} {
		write(t, filepath.Join(dir, name), weights(1))
	}
	write(t, dir+"/models--owner--name/refs/main", []byte("old"))
	write(t, dir+"/logs/notes.txt", nil)
	check(t, os.Symlink("..", dir+"/exports/loop"))
	all, err := catalog.Open(t.Context(), dir, cache.New(t.TempDir(), 0))
	check(t, err)
	defer all.Close()

	models, err := all.Models(t.Context())
	check(t, err)
	var names []string
	for _, m := range models {
		names = append(names, m.Name)
	}
	if want := []string{"exports/a.safetensors", "owner/name", "step-9", "step-10"}; !slices.Equal(names, want) {
		t.Errorf("got %q", names)
	}
	found, rest, err := all.Find(t.Context(), "owner/name/x/a.bin")
	if err != nil || rest != "x/a.bin" || !strings.Contains(found.Source, "snapshots/old") {
		t.Errorf("got %+v, %q, %v", found, rest, err)
	}
	if _, _, err := all.Find(t.Context(), "logs"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a folder without models gives %v", err)
	}
}

func TestEveryModelOfOneNameHasAPathOfItsOwn(t *testing.T) {
	dir := t.TempDir()
	for _, folder := range []string{"gpt2", "gpt2~2", "models--gpt2/snapshots/a", "models--gpt2--large/snapshots/a"} {
		write(t, filepath.Join(dir, folder, "model.safetensors"), weights(1))
	}
	all, err := catalog.Open(t.Context(), dir, cache.New(t.TempDir(), 0))
	check(t, err)
	defer all.Close()
	models, err := all.Models(t.Context())
	if err != nil || len(models) != 4 {
		t.Fatalf("got %+v, %v", models, err)
	}
	for _, m := range models {
		found, rest, err := all.Find(t.Context(), m.Name)
		if err != nil || rest != "." || found.Source != m.Source {
			t.Errorf("%s is listed as %s, and leads to %s: %v", m.Name, m.Source, found.Source, err)
		}
	}
}

func TestAFileThatIsReplacedWhileItsModelOpensIsNoticed(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/m.safetensors", weights(1))
	write(t, dir+"/next", weights(2))
	open := opener(t, recipe.Recipe{})
	openThenReplace := func(ctx context.Context, source string) (*model.Model, error) {
		m, err := open(ctx, source)
		return m, errors.Join(err, os.Rename(dir+"/next", source))
	}
	for i, open := range []catalog.Opener{open, openThenReplace} {
		m, stamp, err := catalog.OpenStamped(t.Context(), catalog.Node{Source: dir + "/m.safetensors"}, open)
		check(t, err)
		if want := i == 0; stamp.IsCurrent() != want {
			t.Errorf("opener %d: IsCurrent is not %v", i, want)
		}
		check(t, m.Close())
	}
}

func TestContentChangesWithWhatTheFlagsMake(t *testing.T) {
	source := t.TempDir() + "/m.safetensors"
	write(t, source, weights(1))
	content := func(r recipe.Recipe) [32]byte {
		m, stamp, err := catalog.OpenStamped(t.Context(), catalog.Node{Source: source}, opener(t, r))
		check(t, err)
		check(t, m.Close())
		return stamp.Content
	}
	withoutA := content(recipe.Recipe{Drop: []string{"a"}})
	if withoutA != content(recipe.Recipe{Drop: []string{"a"}}) {
		t.Error("the same model has two contents")
	}
	if withoutA == content(recipe.Recipe{Drop: []string{"b"}}) {
		t.Error("other tensors of the same file have the same content")
	}
}

func TestContentCoversTheLastOfManyTensors(t *testing.T) {
	tensors := map[string][]byte{}
	for i := range 1000 {
		tensors[fmt.Sprintf("t%03d", i)] = []byte{1}
	}
	source := t.TempDir() + "/m.safetensors"
	write(t, source, fixture.Safetensors(tensors))
	without := func(name string) catalog.Content {
		m, err := opener(t, recipe.Recipe{Drop: []string{name}})(t.Context(), source)
		check(t, err)
		defer m.Close()
		content, err := catalog.ContentOf(m)
		check(t, err)
		return content
	}
	withoutLast := without("t999")
	if withoutLast != without("t999") {
		t.Error("the same model has two contents")
	}
	if withoutLast == without("t998") {
		t.Error("models that differ in their last tensor have the same content")
	}
}

func TestAModelThatIsBeingWrittenIsRefused(t *testing.T) {
	source := t.TempDir() + "/m.safetensors"
	write(t, source, weights(1))
	open := opener(t, recipe.Recipe{})
	touchThenOpen := func(ctx context.Context, source string) (*model.Model, error) {
		check(t, os.Chtimes(source, time.Time{}, time.Now().Add(900*time.Millisecond)))
		return open(ctx, source)
	}
	_, err := catalog.OpenFinished(t.Context(), catalog.Node{Source: source}, touchThenOpen)
	if err == nil || !strings.Contains(err.Error(), "still being written") {
		t.Errorf("got %v", err)
	}
}
