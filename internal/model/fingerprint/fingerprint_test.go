package fingerprint_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/model/fingerprint"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func open(t *testing.T, source string, flags ...string) *model.Model {
	t.Helper()
	changes, err := recipe.Parse(flags)
	if err != nil {
		t.Fatal(err)
	}
	m, err := changes.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func of(t *testing.T, m *model.Model) string {
	t.Helper()
	digest, err := fingerprint.Of(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return digest
}

const layerBytes = 1 << 20

func layers() map[string][]byte {
	tensors := map[string][]byte{}
	for i := range 6 {
		tensors[fmt.Sprint("layer.", i)] = fixture.Random(byte(i), layerBytes)
	}
	return tensors
}

func write(t *testing.T, tensors map[string][]byte) string {
	return modeltest.Files{"model.safetensors": fixture.Safetensors(tensors)}.Write(t)
}

func TestAChangeToAnyOneTensorShows(t *testing.T) {
	original := of(t, open(t, write(t, layers())))
	for name := range layers() {
		for _, at := range []int{0, layerBytes / 3, layerBytes - 1} {
			tensors := layers()
			tensors[name][at]++
			if of(t, open(t, write(t, tensors))) == original {
				t.Errorf("byte %d of %s does not count", at, name)
			}
		}
	}
}

func TestARemoteCopyIsTheSameAndIsHardlyFetched(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir(write(t, layers()))))
	defer server.Close()
	remote := open(t, server.URL+"/model.safetensors")
	_, before := remote.Traffic()
	if of(t, remote) != of(t, open(t, write(t, layers()))) {
		t.Error("the copies differ")
	}
	if _, after := remote.Traffic(); after-before != 6*4096 {
		t.Errorf("six tensors took %d bytes", after-before)
	}
}

func TestEveryKindOfTensorHasOne(t *testing.T) {
	fixture.Large(t)
	for _, c := range fixture.Cases(t) {
		first, second := open(t, c.Source), open(t, c.Source)
		if of(t, first) != of(t, second) {
			t.Errorf("%s has two fingerprints", c.Name)
		}
	}
}

// floats returns a safetensors file of 2 by 2 matrices of float32, in which each byte is that matrix's fill.
func floats(fills map[string]byte) []byte {
	var header, data []byte
	for name, fill := range fills {
		const entry = `,%q:{"dtype":"F32","shape":[2,2],"data_offsets":[%d,%d]}`
		header = fmt.Appendf(header, entry, name, len(data), len(data)+16)
		data = append(data, bytes.Repeat([]byte{fill}, 16)...)
	}
	header = append(append([]byte("{"), header[1:]...), '}')
	length := []byte{byte(len(header)), byte(len(header) >> 8), 0, 0, 0, 0, 0, 0}
	return bytes.Join([][]byte{length, header, data}, nil)
}

func TestAdaptersAndTheirSettingsCount(t *testing.T) {
	base := modeltest.Files{"model.safetensors": floats(map[string]byte{"h.0.q.weight": 60,
		"h.1.q.weight": 61})}.Write(t)
	adapter := func(alpha int, lastFill byte) string {
		const prefix = "base_model.model.h."
		return "--lora=" + modeltest.Files{
			"adapter_config.json": fmt.Appendf(nil, `{"peft_type": "LORA", "r": 2, "lora_alpha": %d}`, alpha),
			"adapter_model.safetensors": floats(map[string]byte{
				prefix + "0.q.lora_A.weight": 62, prefix + "0.q.lora_B.weight": 62,
				prefix + "1.q.lora_A.weight": 62, prefix + "1.q.lora_B.weight": lastFill,
			}),
		}.Write(t)
	}
	merged := of(t, open(t, base, adapter(2, 62)))
	if of(t, open(t, base, adapter(2, 62))) != merged {
		t.Error("a copy of the adapter gives another fingerprint")
	}
	for change, flags := range map[string][]string{
		"no adapter":     nil,
		"another factor": {adapter(2, 63)},
		"another alpha":  {adapter(4, 62)},
		"another scale":  {adapter(2, 62), "--lora-scale=0.5"},
		"another type":   {adapter(2, 62), "--dtype=bfloat16"},
	} {
		if of(t, open(t, base, flags...)) == merged {
			t.Errorf("%s gives the same fingerprint", change)
		}
	}

	// Overlays store fingerprints, so these must not change from one release to the next.
	const storedPlain, storedMerged = "f7c12ba29bffcbe6c65f234c1c2f0510", "6078496b5341194f87ded4a2f043d64c"
	if plain := of(t, open(t, write(t, layers()))); plain != storedPlain || merged != storedMerged {
		t.Errorf("the fingerprints are now %s and %s", plain, merged)
	}
}
