package companion_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestAModelsOwnCodeComesAlong(t *testing.T) {
	needed := files{
		"model.safetensors": weights,
		"config.json": `{"auto_map": {"AutoConfig": "settings.C", "AutoModel": "net.M",
			"AutoModelForCausalLM": "owner/other--elsewhere.M"}}`,
		"tokenizer_config.json": `{"auto_map": {"AutoTokenizer": ["words.T", null]}}`,
		"processor_config.json": `{"image_processor": {"auto_map": {"AutoImageProcessor": "images.P"}}}`,
		"modules.json":          `[{"path": "", "type": "custom_st.Transformer"}]`,

		"settings.py": "", "words.py": "", "images.py": "", "custom_st.py": "",
		"net.py": "import private\nfrom .settings import C\nif x:\n    from .ops.fast import f\r\n" +
			"from . import (first as f,\n  second)\nfrom .absent import x\nfrom ..above import y\n# " +
			"from .private import z",
		"ops/fast.py": "from .inner import x", "ops/inner.py": "from .fast import f",
		"first.py": "from .net import M", "second/__init__.py": "",
	}
	nested := files{"above.py": "x", "m/private.py": "x", "m/elsewhere.py": "x", "m/f.py": "x"}
	for name, text := range needed {
		nested["m/"+name] = text
	}
	dir := nested.write(t)
	wantView(t, filepath.Join(dir, "m"), needed)
}

func TestCodeIsFoundOnAWebServer(t *testing.T) {
	all := files{
		"model.safetensors": weights, "config.json": `{"auto_map": {"AutoModel": "net.M"}}`,
		"net.py": "from .ops import f", "ops.py": "",
	}
	wantView(t, serve(t, all.with(files{"private.py": "x"}).write(t), http.StatusNotFound), all)
}

func TestTheNamesOfCodeAreConfined(t *testing.T) {
	want := files{"model.safetensors": weights, "config.json": broken}
	for _, class := range []string{"../net.M", "sub/../net.M", "/net.M", ".hidden.M", ".git/net.M", "config.json/x.M"} {
		source := files{
			"model.safetensors": weights, "config.json": `{"auto_map": {"AutoModel": "` + class + `"}}`,
			"net.py": "x", ".hidden.py": "x", ".git/net.py": "x",
		}
		wantView(t, source.write(t), want)
	}
	chain := files{"model.safetensors": weights, "config.json": `{"auto_map": {"AutoModel": "m0.M"}}`}
	var absent strings.Builder
	for i := range 1000 {
		if i < 65 {
			chain[fmt.Sprintf("m%d.py", i)] = fmt.Sprintf("from .m%d import x", i+1)
		}
		fmt.Fprintf(&absent, "from .absent%d import x\n", i)
	}
	wantView(t, chain.write(t), want)
	wantView(t, chain.with(files{"m0.py": absent.String()}).write(t), want)
}

func TestTheConfigNoLongerNamesOtherWeights(t *testing.T) {
	const naming, plain = `{"a": 1, "transformers_weights": "ema.safetensors"}`, "{\n  \"a\": 1\n}\n"
	dir := files{"config.json": naming, "ema.safetensors": weights, "model.safetensors": "stale"}.write(t)
	want := files{"config.json": plain, "model.safetensors": weights}
	wantView(t, dir, want)
	wantView(t, filepath.Join(dir, "ema.safetensors"), want)

	// A module's weights stay as they are stored, so its config does too.
	modules := files{
		"model.safetensors": weights, "modules.json": `[{"path": "m"}]`,
		"m/config.json": naming, "m/ema.safetensors": "stored",
	}
	wantView(t, modules.write(t), modules)

	const index = `{"a": ["transformers", "A"], "b": ["transformers", "B"]}`
	pipeline := files{
		"model_index.json": index, "b/model.safetensors": weights,
		"a/config.json": naming, "a/ema.safetensors": weights, "a/model.safetensors": "stale",
	}
	wantView(t, pipeline.write(t), files{
		"model_index.json": index, "model.safetensors": weights, "b/model.safetensors": weights,
		"a/config.json": plain, "a/model.safetensors": weights,
	})
}
