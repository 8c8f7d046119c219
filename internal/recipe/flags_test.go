package recipe_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
)

func parse(t *testing.T, line string) *recipe.Recipe {
	t.Helper()
	r, err := recipe.Parse(strings.Fields(line))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestWordsAreCanonical(t *testing.T) {
	for given, want := range map[string]string{
		"--quantize Q4_K_M --overlay o":                  "--overlay=o --quantize=q4_k_m",
		"--hf-names=1":                                   "--hf-names",
		"--dequantize --dequantize=false":                "",
		"--dtype float16 --dequantize --dtype=float32":   "--dequantize --dtype=float32",
		"--weights=1.0 --average b --weights .50,2":      "--average=b --weights=1,0.5,2",
		"--unset a --set a=1 --set b=@f --unset c":       "--unset=a --set=a=1 --set=b=@f --unset=c",
		"--drop b* --rename=a=b --only=c --drop a":       "--only=c --drop=b* --drop=a --rename=a=b",
		"--overlay o --lora-scale 2 --lora l --config c": "--config=c --lora=l --lora-scale=2 --overlay=o",
	} {
		for _, line := range []string{given, want} {
			if got := strings.Join(parse(t, line).Words(), " "); got != want {
				t.Errorf("%s: got %q, want %q", line, got, want)
			}
		}
	}
}

func TestDiffAppliesOnlySomeFlagsToB(t *testing.T) {
	r := parse(t, "--config=c --hf-names --drop=a --rename=a=b --average=m --lora=l --dtype=float16 --set=k=v")
	want := []string{"--dequantize", "--hf-names", "--drop=a", "--dtype=float16"}
	if got := r.ForB().Words(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnchoredMakesOnlyLocalPathsAbsolute(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	path := filepath.Join(dir, "f")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	given := "--config=hf://a/b --only=f --lora=f --set=k=@f --set=l=f"
	r := parse(t, given)
	anchored, err := r.Anchored()
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"--config=hf://a/b", "--only=f", "--lora=" + path, "--set=k=@" + path, "--set=l=f"}
	if got := anchored.Words(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := strings.Join(r.Words(), " "); got != given {
		t.Errorf("the original became %q", got)
	}
	if _, err := parse(t, "--average=absent").Anchored(); err == nil || !strings.HasPrefix(err.Error(), "--average") {
		t.Errorf("a missing path gave %v", err)
	}
}

func TestAJournalRecordsAllFlagsButTheOverlay(t *testing.T) {
	source := vectors(t, map[string]any{"a": []float32{1}})
	r := parse(t, "--overlay=edits --dtype=float16")
	r.IsWritable = true
	m, err := r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	if got, want := m.Flags(), []string{"--dtype=float16", "--overlay=edits"}; !slices.Equal(got, want) {
		t.Errorf("the status gets %q, want %q", got, want)
	}
	if got, want := m.JournalFlags(), []string{"--dtype=float16"}; !slices.Equal(got, want) {
		t.Errorf("the journal gets %q, want %q", got, want)
	}
}
