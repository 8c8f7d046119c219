package companion_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"tensorfs/internal/test/modeltest"
)

func TestConfigsOfTrainingCheckpoints(t *testing.T) {
	ranks := modeltest.FolderOf(t, "ranks/fsdp2")
	for name, c := range map[string]struct {
		at, given string
		files     string // each holds its own path
		latest    string
		want      string
	}{
		"verl": {".", "", "huggingface/config.json huggingface/vocab.json huggingface/notes.txt",
			"", "huggingface/config.json huggingface/vocab.json"},
		"nearest": {".", "", "vocab.json huggingface/config.json huggingface/tokenizer.json",
			"", "huggingface/config.json vocab.json"},
		"run": {"tag", "", "config.json vocab.json adapter_config.json", "tag\n",
			"config.json vocab.json"},
		"its tag":         {"tag", "tag/", "config.json", "tag", "config.json"},
		"an earlier step": {"global_step1", "global_step1/", "config.json", "global_step2", "config.json"},
		"trainer": {"pytorch_model_fsdp_0", "pytorch_model_fsdp_0/", "config.json trainer_state.json",
			"", "config.json"},
		"any folder":       {"global_step1", "global_step1/", "config.json", "", ""},
		"another's folder": {"mine", "mine/", "config.json trainer_state.json", "global_step2", ""},
	} {
		files := ranks.Under(c.at)
		for path := range strings.FieldsSeq(c.files) {
			files[path] = []byte(path)
		}
		if c.latest != "" {
			files["latest"] = []byte(c.latest)
		}
		dir := files.Write(t)
		server := httptest.NewServer(http.FileServer(http.Dir(dir)))
		t.Cleanup(server.Close)
		for _, top := range []string{dir, server.URL} {
			m := modeltest.MustOpen(t, top+"/"+c.given)
			var got []string
			for _, side := range m.SideFiles() {
				if side.File != nil {
					text, _ := io.ReadAll(io.NewSectionReader(side.File, 0, side.File.Size()))
					got = append(got, string(text))
					if strings.Contains(side.Path, "/") {
						t.Errorf("%s: %s is not at the top", name, side.Path)
					}
				}
			}
			if _, hasConfig := m.SideFile("config.json"); strings.Join(got, " ") != c.want ||
				hasConfig != (c.want != "") {
				t.Errorf("%s, from %s: got %q, want %q", name, top, got, c.want)
			}
		}
	}
}
