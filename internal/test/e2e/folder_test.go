package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

const (
	fp8Declaration   = `"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 2]}`
	otherDeclaration = `"quantization_config": {"quant_method": "hqq"}`
	fp8Values        = "\x00\x00\x40\x40\x00\x00\xc0\x40" // 3 and 6
)

func folderOf(t *testing.T, files map[string]string) string {
	return modeltest.TextFiles(files).Write(t)
}

// fp8Folder holds the codes 1 and 2, the scale 3, and these files.
func fp8Folder(t *testing.T, files map[string]string) string {
	var writer safetensors.Writer
	add := func(name string, dtype tensor.DType, columns int64, data string) {
		open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(data)), nil }
		array := tensor.Array{DType: dtype, Shape: tensor.Shape{1, columns}, Size: int64(len(data)), Open: open}
		check(t, writer.Add(name, array))
	}
	add("l.weight", tensor.Float8E4M3FN, 2, "\x38\x40")
	add("l.weight_scale_inv", tensor.Float32, 1, fp8Values[:4])
	dir := folderOf(t, files)
	check(t, writer.WriteFile(dir+"/model.safetensors"))
	return dir
}

func wantJSON(t *testing.T, path, text string) {
	t.Helper()
	var got, want any
	mounted{t, "/"}.decode(path, &got)
	check(t, json.Unmarshal([]byte(text), &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s holds %v, want %v", path, got, want)
	}
}

func TestAFolderHoldsWhatTheViewShows(t *testing.T) {
	weights := string(modeltest.ShardOf("w", "abc"))
	for _, files := range []map[string]string{
		{"x.safetensors": weights, "config.json": "{}", "vocab.txt": "v", "secret.txt": "s",
			"additional_chat_templates/a.jinja": "a"},
		{"adapter_model.safetensors": weights, "adapter_config.json": "{}", "config.json": "{}"},
		{"diffusion_pytorch_model.safetensors": weights, "config.json": `{"_class_name": "U"}`},
		{"modules.json": `[{"path": "0_T"}, {"path": "1_P"}, {"path": "2_N"}]`,
			"0_T/model.safetensors": weights, "0_T/config.json": "{}", "1_P/config.json": "{}"},
	} {
		source, out := folderOf(t, files), t.TempDir()+"/new/"
		succeed(t, binary, "convert", source, out, "--dtype", "float16")
		succeed(t, "diff", "-r", mount(t, source, "--dtype", "float16").path(".tensorfs/safetensors"), out)
		wantModel(t, out, map[string]string{"w": "abc"})
		if files["0_T/config.json"] != "" {
			wantJSON(t, out+"0_T/config.json", `{"dtype": "float16", "torch_dtype": "float16"}`)
		} else if files["adapter_config.json"] != "" {
			wantFolder(t, out, "adapter_config.json", "adapter_model.safetensors", "model.safetensors")
		}
	}
}

func TestAFoldersConfigFollowsItsWeights(t *testing.T) {
	source := fp8Folder(t, map[string]string{"config.json": "{" + fp8Declaration + "}", "quantize_config.json": "{}"})
	out := t.TempDir() + "/"
	succeed(t, binary, "convert", source, out)
	succeed(t, binary, "diff", source, out)
	succeed(t, "diff", "-r", "-x", "*.safetensors", source, out)

	fixture.Write(t, nil, out, "README.md")
	wantFailure(t, run(t, binary, "convert", "--dequantize", source, out), 2, "--force")
	succeed(t, binary, "convert", "--dequantize", "--force", source, out)
	wantFolder(t, out, "README.md", "config.json", "model.safetensors")
	wantJSON(t, out+"config.json", "{}")
	wantModel(t, out, map[string]string{"l.weight": fp8Values})

	succeed(t, binary, "convert", "--dequantize", source, out+"m.zt")
	wantModel(t, out+"m.zt", map[string]string{"l.weight": fp8Values})
}

func TestAFolderNeverReplacesItsSource(t *testing.T) {
	source := fp8Folder(t, map[string]string{"config.json": "{" + fp8Declaration + "}"})
	other := folderOf(t, map[string]string{"config.json": "{}"})
	check(t, os.Rename(source+"/model.safetensors", source+"/fp8.safetensors"))
	for _, args := range [][]string{
		{source + "/"}, {source + "/", "--config", other}, {other + "/", "--config", other},
	} {
		r := run(t, binary, append([]string{"convert", "--force", "--dequantize", source}, args...)...)
		wantFailure(t, r, 2, "config.json is a file of the source")
	}
	wantFolder(t, source, "config.json", "fp8.safetensors")
}

func TestConfigGivesConfigsAndNoWeights(t *testing.T) {
	weights := string(modeltest.ShardOf("w", "abc"))
	source := folderOf(t, map[string]string{
		"model.safetensors": weights, "config.json": "not JSON", "generation_config.json": "{}",
		"tokenizer.json": "{}", "additional_chat_templates/a.jinja": "a",
	})
	other := folderOf(t, map[string]string{
		"config.json": `{"_class_name": "U"}`, "named.json": `{"n": 1}`, "vocab.txt": "v",
		"adapter_config.json": "{}", "adapter_model.safetensors": "x",
		"model.safetensors": "x", "modules.json": `[{"path": "1_D"}]`, "1_D/config.json": "{}",
		"1_D/model.safetensors": "x",
	})
	url := serve(t, other).url
	for _, location := range []string{other, other + "/config.json", url + "/", url + "/config.json"} {
		out := t.TempDir() + "/"
		wantFailure(t, run(t, binary, "convert", "--config", location, source, out), 0, "takes no weights", "1_D")
		wantFolder(t, out, "1_D", "config.json", "generation_config.json", "model.safetensors",
			"modules.json", "vocab.txt")
		wantFolder(t, out+"1_D", "config.json")
		wantJSON(t, out+"config.json", `{"_class_name": "U"}`)
		succeed(t, "diff", "-r", mount(t, source, "--config", location).path(".tensorfs/safetensors"), out)
	}
	view := mount(t, source, "--config", other+"/named.json").path(".tensorfs/safetensors")
	wantFolder(t, view, "additional_chat_templates", "config.json", "generation_config.json",
		"model.safetensors", "tokenizer.json")
	wantJSON(t, view+"/config.json", `{"n": 1}`)

	wantFailure(t, run(t, binary, "ls", source, "--config", filepath.Dir(abc(t))), 2, "--config",
		"holds no config.json")
	wantFailure(t, run(t, binary, "ls", source, "--config", url+"/1_D"), 2, "final slash")
	wantFailure(t, run(t, binary, "ls", source, "--config", other+"/gone"), 3, "--config", "gone")
}

func TestConfigDeclaresWhatTheTensorsAre(t *testing.T) {
	declaring := func(declaration string) map[string]string {
		return map[string]string{"config.json": `{"n": 1, ` + declaration + "}", "quantize_config.json": "{}"}
	}
	own := fp8Folder(t, map[string]string{"config.json": "{" + fp8Declaration + "}"})
	lone := fp8Folder(t, nil)
	dense := abc(t)
	for _, c := range []struct {
		source string
		given  map[string]string
	}{
		{own, map[string]string{"config.json": `{"n": 1}`}}, {own, declaring(otherDeclaration)},
		{lone, declaring(fp8Declaration)},
		{dense, declaring(fp8Declaration)}, {dense, declaring(otherDeclaration)},
	} {
		out := t.TempDir() + "/"
		succeed(t, binary, "convert", c.source, out, "--config", folderOf(t, c.given))
		if c.source != lone {
			wantFolder(t, out, "config.json", "model.safetensors")
		}
		if c.source == dense {
			wantJSON(t, out+"config.json", `{"n": 1}`)
			continue
		}
		wantJSON(t, out+"config.json", `{"n": 1, `+fp8Declaration+"}")
		m := mount(t, c.source, "--dequantize", "--config", folderOf(t, c.given))
		m.wantBytes("l.weight.bin", []byte(fp8Values))
	}
}

func TestPartsFillOneFolderAtOnceAndFetchOnlyTheirShares(t *testing.T) {
	const count, size = 12, 256 << 10
	files := modeltest.Files{
		"model.safetensors": fixture.Safetensors(vectors(count, size)), "config.json": []byte("{}"),
	}
	dir := files.Write(t)
	for _, name := range []string{"/", "/m.safetensors"} {
		whole, shared := t.TempDir(), t.TempDir()+"/new"
		succeed(t, binary, "convert", dir, whole+name, "--max-shard-size", "512K")
		running := map[*exec.Cmd]*site{}
		for number := 1; number <= 7; number++ {
			s := serve(t, dir)
			part := exec.Command(binary, "convert", s.url+"/", shared+name,
				"--max-shard-size", "512K", "--part", fmt.Sprint(number, "/7"))
			part.Env = append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir())
			part.Stderr = os.Stderr
			check(t, part.Start())
			running[part] = s
		}
		for part := range running {
			if err := part.Wait(); err != nil || running[part].sent.Load() > 2*size+size/2 {
				t.Errorf("%q fetched %d bytes: %v", part.Args, running[part].sent.Load(), err)
			}
		}
		succeed(t, "diff", "-r", whole, shared)
	}
	for _, part := range []string{"0/4", "5/4", "1", "1/2/3"} {
		wantFailure(t, run(t, binary, "convert", dir, t.TempDir()+"/", "--max-shard-size", "1M", "--part", part),
			2, "3/16")
	}
	wantFailure(t, run(t, binary, "convert", dir, t.TempDir()+"/", "--part", "1/2"), 2, "--max-shard-size")
}
