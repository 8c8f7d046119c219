package shards_test

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
)

func TestShardsNumberedFromZero(t *testing.T) {
	set := Files{"model-00000-of-00002.safetensors": ShardOf("a", "0"),
		"model-00001-of-00002.safetensors": ShardOf("b", "1")}
	m := MustOpen(t, set.Write(t))
	WantContents(t, m, map[string]string{"a": "0", "b": "1"})
	if notes := strings.Join(m.Notes(), "\n"); !strings.Contains(notes, "no model-00002-of-00002.safetensors") {
		t.Errorf("notes: %q", notes)
	}
	set["model-00002-of-00002.safetensors"] = ShardOf("c", "2")
	WantContents(t, MustOpen(t, set.Write(t)), map[string]string{"a": "0", "b": "1", "c": "2"})
}

func TestShardIndexes(t *testing.T) {
	const name = "model.safetensors.index.json"
	model := func(index string) string {
		return filepath.Join(Files{
			name: []byte(index), "one": ShardOf("a", "a1", "b", "b1"), "two": ShardOf("b", "b2", "c", "c2"),
			"cut": ShardOf("a", "0123456789")[:68],
		}.Write(t), name)
	}
	t.Run("the index decides, and leaves nothing out", func(t *testing.T) {
		m := MustOpen(t, model(`{"metadata": {"total_size": 4}, "weight_map": {"a": "one", "b": "two"}}`))
		WantContents(t, m, map[string]string{"a": "a1", "b": "b2", "c": "c2"})
		if len(m.Notes()) != 1 || m.Header().Metadata["total_size"] == nil {
			t.Errorf("notes %q, metadata %v", m.Notes(), m.Header().Metadata)
		}
	})
	t.Run("escapes, and a tensor listed twice", func(t *testing.T) {
		m := MustOpen(t,
			model(`{"weight_map": {"b": "one", "\u0061" : ".\/one", "g\"}": [ "two" ], "b": "tw\u006f" }}`))
		WantContents(t, m, map[string]string{"a": "a1", "b": "b2", "c": "c2"})
	})
	t.Run("saved on Windows", func(t *testing.T) {
		m := MustOpen(t, model("\ufeff\r\n{\r\n\t\"weight_map\": {\"a\": \"one\", \"b\": \"./one\"}\r\n}\r\n"))
		WantContents(t, m, map[string]string{"a": "a1", "b": "b1"})
		utf16 := "\xff\xfe" + strings.Join(strings.Split(`{"weight_map": {"a": "one", "b": "one"}}`, ""), "\x00") +
			"\x00"
		WantContents(t, MustOpen(t, model(utf16)), map[string]string{"a": "a1", "b": "b1"})
	})
	WantRefusal(t, model("// a comment\n{}"), tensor.ErrMalformed, "not a valid shard index", "'/'")
	WantRefusal(t, model(`{"weight_map": {"a": "gone"}}`), fs.ErrNotExist, "gone")
	WantRefusal(t, model(`{"weight_map": {"a": "cut"}}`), tensor.ErrTruncated, `"cut"`, "68")
	WantRefusal(t, model(`{"weight_map": {"c": "one"}}`), tensor.ErrMalformed, `"c"`, `"one"`)
	WantRefusal(t, model(`{"weight_map": {"a": "../one"}}`), tensor.ErrMalformed, "../one")
	WantRefusal(t, model(`{"weight_map": {"a": "`+name+`"}}`), tensor.ErrMalformed, "shard")
	WantRefusal(t, model(`{"weight_map": {"a": 1}}`), tensor.ErrMalformed, "index")
	WantRefusal(t, model(`{"hidden_size": 768}`), tensor.ErrMalformed, "weight_map")
}
