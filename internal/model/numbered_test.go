package model

import (
	"strings"
	"testing"
)

func TestShardsNumberedFromZero(t *testing.T) {
	set := files{"model-00000-of-00002.safetensors": shardOf("a", "0"), "model-00001-of-00002.safetensors": shardOf("b", "1")}
	m := mustOpen(t, set.write(t))
	wantContents(t, m, map[string]string{"a": "0", "b": "1"})
	if notes := strings.Join(m.Notes(), "\n"); !strings.Contains(notes, "no model-00002-of-00002.safetensors") {
		t.Errorf("notes: %q", notes)
	}
	set["model-00002-of-00002.safetensors"] = shardOf("c", "2")
	wantContents(t, mustOpen(t, set.write(t)), map[string]string{"a": "0", "b": "1", "c": "2"})
}
