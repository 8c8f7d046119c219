package verify_test

import (
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func open(t *testing.T, source string) *model.Model {
	m, err := load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func wantLines(t *testing.T, m *model.Model, starts ...string) {
	t.Helper()
	var text strings.Builder
	if err := report.PrintVerify(&text, verify.Run(t.Context(), m.Header(), m.Store(), nil)); err != nil {
		t.Fatal(err)
	}
	if lines := strings.Split(strings.TrimSpace(text.String()), "\n"); !slices.EqualFunc(lines,
		starts, strings.HasPrefix) {
		t.Errorf("got\n%s\nwant lines that start\n%s", &text, strings.Join(starts, "\n"))
	}
}

func TestOnlyUnreadableFixturesFail(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		m := open(t, c.Source)
		result := verify.Run(t.Context(), m.Header(), m.Store(), nil)
		for _, failure := range result.Failed {
			hasAnswer := slices.ContainsFunc(c.Tensors,
				func(answer fixture.Answer) bool { return answer.Name == failure.Name })
			if (hasAnswer || !strings.HasPrefix(c.Name, "pickles/")) && !slices.Contains(c.Unreadable, failure.Name) {
				t.Errorf("%s: %+v", c.Name, failure)
			}
		}
		for _, name := range c.Unreadable {
			if !slices.ContainsFunc(slices.Concat(result.Failed, result.Unchecked), func(f verify.Finding) bool {
				return f.Name == name && f.Reason != "no checksum"
			}) {
				t.Errorf("%s: %q is not named", c.Name, name)
			}
		}
	}
}

func TestEachOutcomeIsNamed(t *testing.T) {
	data := fixture.Random(1, 1000)
	flip := func(stored []byte, _, _ map[string]any) { stored[0] ^= 1 }
	set := func(key, value string) func([]byte, map[string]any, map[string]any) {
		return func(_ []byte, _, component map[string]any) { component[key] = value }
	}
	wantLines(t, open(t, fixture.Write(t, fixture.ZT(map[string]fixture.Blob{
		"a\x1b[2J": {Data: data, Digest: true, Edit: flip},
		"b":        {Data: data, Zstd: true, Edit: flip},
		"c":        {Data: data, Edit: set("encoding", "lz5")},
		"d":        {Data: data, Edit: set("digest", "md6:00")},
		"e":        {Data: data},
		"f":        {Data: data, Zstd: true},
		"g":        {Data: data, Zstd: true, Digest: true},
	}), t.TempDir(), "model.zt")),
		`FAILED a\x1b[2J: sha256 digest mismatch`, "FAILED b: broken zstd", "FAILED c: unknown encoding",
		`unchecked d: unknown digest algorithm "md6"`, "unchecked e and 1 other: no checksum",
		"3 failures: 7 tensors, 3.9 KiB read; 1 checked against a checksum, 3 unchecked")
}

func TestAGuardedRangeVouchesForWhatLiesInIt(t *testing.T) {
	m := open(t, fixture.Write(t, fixture.Safetensors(map[string][]byte{"a": []byte("1"), "b": []byte("2")}),
		t.TempDir(), "model"))
	guard := m.Header().Tensors[0].Parts[0]
	guard.Name, guard.Digest = "the range", &tensor.Digest{Algorithm: "sha256", Sum: fixture.SHA256([]byte("1"))}
	m.Header().Guarded = []tensor.Part{guard}
	wantLines(t, m, "unchecked b: no checksum", "ok: 2 tensors, 2 B read; 1 checked")
	guard.Digest.Sum = fixture.SHA256(nil)
	wantLines(t, m, "FAILED the range:", "FAILED a: stored in the range, which failed", "unchecked b", "2 failures")
}
