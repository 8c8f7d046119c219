package jsontext_test

import (
	"encoding/json"
	"math"
	"math/big"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"tensorfs/internal/write/jsontext"
)

func TestAppend(t *testing.T) {
	for want, value := range map[string]any{
		`[null, true, -3, 18446744073709551615]`: []any{nil, true, int8(-3), uint64(math.MaxUint64)},
		`1180591620717411303424`:                 new(big.Int).Lsh(big.NewInt(1), 70),
		`[1.0, -0.0, 0.0001, 1e-05, 1e+16]`:      []float64{1, math.Copysign(0, -1), 1e-4, 1e-5, 1e16},
		`0.10000000149011612`:                    float32(0.1),
		`["NaN", "Infinity", "-Infinity"]`:       []float64{math.NaN(), math.Inf(1), math.Inf(-1)},
		`[1.50, "NaN"]`:                          []json.Number{"1.50", "NaN"},
		`["/wA=", ""]`:                           [][]byte{{0xff, 0}, nil},
		`"<é>&\"\\"`:                             `<é>&"\`,
		`"\u001b\n\u007f\u009b\u202e\u2066"`:     "\x1b\n\x7f\u009b\u202e\u2066",
		`"\ufffd"`:                               "\xff",
		`{"a": {}, "b": [], "c": {"\t": 1}}`: map[string]any{
			"c": map[string]any{"\t": 1}, "b": []string(nil), "a": map[string]any(nil),
		},
	} {
		if got := string(jsontext.Append([]byte("."), value)); got != "."+want {
			t.Errorf("got %s, want .%s", got, want)
		}
	}
}

func TestMultilineKeepsArraysOnOneLine(t *testing.T) {
	w := jsontext.Writer{Multiline: true}
	w.Value(map[string]any{"a": map[string]any{"b": []any{1, map[string]any{"c": 2}}}, "d": map[string]any{}})
	const want = "{\n  \"a\": {\n    \"b\": [1, {\"c\": 2}]\n  },\n  \"d\": {}\n}"
	if string(w.Text) != want {
		t.Errorf("got %s, want %s", w.Text, want)
	}
}

func TestStringsAndFloatsSurviveParsing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := [2]any{rapid.String().Draw(t, "string"), rapid.Float64().Draw(t, "float")}
		text := jsontext.Append(nil, want[:])
		var got [2]any
		if err := json.Unmarshal(text, &got); err != nil || got != want {
			t.Fatalf("%s parses as %v, %v", text, got, err)
		}
		if strings.ContainsFunc(string(text), unicode.IsControl) {
			t.Fatalf("%q holds a control character", text)
		}
	})
}
