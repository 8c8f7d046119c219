package term

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		"a b/权重.é":        "a b/权重.é",
		"\x1b[2J\a\r\n\t": `\x1b[2J\a\r\n\t`,
		"\u009b\x7f":      `\u009b\x7f`,
		"\x9b\xff":        `\x9b\xff`,
		"a\u202eb":        `a\u202eb`,
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestClipCountsColumns(t *testing.T) {
	for text, want := range map[string]string{
		"1234567":                  "1234567",
		"12345678":                 "1234...",
		strings.Repeat("权", 1<<20): "权权...",
		"\x1b\x1b":                 `\x1b...`,
	} {
		if got := Clip(text, 7); got != want {
			t.Errorf("Clip(%.20q) = %q, want %q", text, got, want)
		}
	}
}

func TestPrintJSONEscapesControlsAndKeepsValues(t *testing.T) {
	const value = "权\u009b\x7f\u202e"
	var out strings.Builder
	if err := PrintJSON(&out, value); err != nil {
		t.Fatal(err)
	}
	var back string
	err := json.Unmarshal([]byte(out.String()), &back)
	if err != nil || back != value || out.String() != `"权\u009b\u007f\u202e"`+"\n" {
		t.Errorf("wrote %q, which reads as %q, %v", out.String(), back, err)
	}
}

func TestTable(t *testing.T) {
	long := strings.Repeat("x", widestColumn+1)
	rows := [][]string{{"权重", "1"}, {"a", "100"}, {long, "2"}}
	table := Table{{}, {Right: true}}
	for _, row := range rows {
		table.Fit(row)
	}
	for i, want := range []string{"权重    1", "a     100", long + "  2"} {
		if got := table.Row(rows[i]); got != want {
			t.Errorf("row %d is %q, want %q", i, got, want)
		}
	}
}
