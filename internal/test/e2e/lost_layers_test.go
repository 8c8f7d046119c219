package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

const twoLayersConfig = `{"model_type": "llama", "num_hidden_layers": 2}`

func writeTwoLayers(t *testing.T) string {
	weights := fixture.Safetensors(map[string][]byte{
		"model.layers.0.w": {1}, "model.layers.1.w": {2}, "model.norm.w": {3},
	})
	return modeltest.Files{"model.safetensors": weights, "config.json": []byte(twoLayersConfig)}.Write(t)
}

func TestGlobsOfConvertLeaveNoConfigThatCountsLostLayers(t *testing.T) {
	source, out := writeTwoLayers(t), t.TempDir()
	wantFailure(t, run(t, binary, "convert", source, out+"/cut/", "*.0.*"), 3, "num_hidden_layers=2")
	succeed(t, binary, "convert", source, out+"/cut.safetensors", "*.0.*")
	succeed(t, binary, "convert", source, out+"/all/", "*.layers.*")
}

func TestLayersRemovedInAWritableMountWithholdTheConfig(t *testing.T) {
	const config = ".tensorfs/safetensors/config.json"
	m := mount(t, writeTwoLayers(t), "--writable", "--overlay", filepath.Join(t.TempDir(), "edits"))
	m.wantBytes(config, []byte(twoLayersConfig))

	sidecar := m.read("model.layers.1.w.json")
	check(t, os.Remove(m.path("model.layers.1.w.bin")))
	check(t, os.RemoveAll(m.path("model.layers.1.w.json")))
	m.wantRefused(config, unix.EIO, "num_hidden_layers=2")

	check(t, os.WriteFile(m.path("model.layers.1.w.json"), sidecar, 0o644))
	check(t, os.WriteFile(m.path("model.layers.1.w.bin"), []byte{7}, 0o644))
	m.wantBytes(config, []byte(twoLayersConfig))
}
