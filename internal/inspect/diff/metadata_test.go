package diff_test

import (
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/model"
)

func TestMetadata(t *testing.T) {
	with := func(metadata map[string]any) *model.Model {
		return modelOf(t).Derive(model.Change{Header: &tensor.Model{Metadata: metadata}})
	}
	tokens, template := slices.Repeat([]string{"\xfe"}, 50_000), strings.Repeat("x", 500)
	edited := slices.Clone(tokens)
	edited[17], edited[900] = "b", "\xff"
	a := with(map[string]any{"gone": nil, "n": 1, "width": []uint32{5}, "tokens": tokens,
		"template": template + "é", "deep": map[string]any{"k": template}})
	b := with(map[string]any{"new\x1b": "v", "n": "1", "width": []any{int64(5)}, "tokens": edited,
		"template": template + "è", "deep": map[string]any{"k": 1}})
	if !diff.Run(t.Context(), a, b, diff.Options{}).Equal() ||
		!diff.Run(t.Context(), a, a, diff.Options{Metadata: true}).Equal() {
		t.Error("metadata counts without the flag, or differs from itself")
	}
	r := diff.Run(t.Context(), a, b, diff.Options{Metadata: true})
	text, json := printed(t, shown(r))
	wantAll(t, text, `(only in A): gone: null`, `(only in B): new\x1b: "v"`, `n: 1 -> "1"`,
		`from byte 500: "é" -> "è"`, `1 key differs, such as "k"`,
		`tokens: "<50,000 items>" -> "<50,000 items>"; 2 items differ, first at 17: "\ufffd" -> "b"`,
		"Metadata: 6 keys differ")
	wantAll(t, json, `"equal": false`, `"removed": [ { "key": "gone", "a": null } ]`,
		`{ "key": "n", "a": 1, "b": "1" }`)
	if len(json) > 2000 {
		t.Errorf("the JSON has %d bytes", len(json))
	}
}
