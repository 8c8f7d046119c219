package config

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
)

func mustParse(t *testing.T, text string) *Object {
	t.Helper()
	o, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func written(o *Object) string {
	file := o.File(Name).File
	text, _ := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
	return string(text)
}

func flat(text string) string { return strings.Join(strings.Fields(text), "") }

func TestWhatPythonWroteIsWrittenBack(t *testing.T) {
	const text = `{
  "z": [
    Infinity,
    -Infinity,
    NaN,
    1e-05,
    1.0,
    18446744073709551617
  ],
  "Infinity": "NaN \" Infinity 9e9999 \\",
  "empty": {},
  "text_config": {
    "limit": Infinity,
    "token": "<s> \u00e9 é"
  }
}
`
	for _, mark := range []string{"", "\ufeff"} {
		if got := written(mustParse(t, mark+text)); got != text {
			t.Errorf("got %s", got)
		}
	}
}

func TestWhatIsNoObjectIsRefused(t *testing.T) {
	for _, text := range []string{"", "null", "[]", "3", `{"a": 1`, `{"a": 1} x`, `{"a": -NaN1}`,
		`{"a": ` + strings.Repeat("[", 1<<20)} {
		if _, err := Parse([]byte(text)); !errors.Is(err, tensor.ErrMalformed) {
			t.Errorf("%.20q gives %v", text, err)
		}
	}
}

func TestKeys(t *testing.T) {
	o := mustParse(t, `{"a": 1, "none": null, "huge": Infinity, "nan": NaN, "a": 2, "s": "x"}`)
	number := 7.0
	if err := o.Get("none", &number); err != nil || number != 7 || o.Has("none") || o.Text("a") != "2" ||
		o.String("a") != "" || o.Object("s") != nil {
		t.Errorf("got %v, %v from %s", number, err, written(o))
	}
	for key, word := range map[string]string{"huge": "Infinity", "nan": "NaN", "s": `"x"`} {
		if err := o.Get(key, &number); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s reads as the number %v, or %v", word, number, err)
		}
	}
	o.Set("new", true)
	if !o.Delete("none", "missing") || o.Delete("none") ||
		!slices.Equal(o.Keys(), []string{"a", "huge", "nan", "s", "new"}) {
		t.Errorf("got %q", o.Keys())
	}
	if none := (*Object)(nil); none.Has("a") || none.Keys() != nil || none.DType() != "" || none.Text("a") != "null" {
		t.Error("a nil object has something")
	}
}

func TestDTypes(t *testing.T) {
	for _, c := range []struct {
		before string
		dtype  tensor.DType
		after  string
	}{
		{`{"torch_dtype":"torch.float32","a":1}`, tensor.Float32, `{"torch_dtype":"float16","a":1}`},
		{`{"dtype":"bfloat16","torch_dtype":null}`, tensor.BFloat16, `{"dtype":"float16","torch_dtype":"float16"}`},
		{`{"dtype":"auto"}`, "", `{"dtype":"float16"}`},
		{`{"_class_name":"UNet"}`, "", `{"_class_name":"UNet"}`},
		{`{"dtype":"float32","quantization_config":{"dtype":"int4"}}`, tensor.Float32,
			`{"dtype":"float16","quantization_config":{"dtype":"int4"}}`},
		{
			`{"text_config":{"dtype":"bfloat16","eos":"<s>","most":Infinity}}`, tensor.BFloat16,
			`{"text_config":{"dtype":"float16","eos":"<s>","most":Infinity},"dtype":"float16","torch_dtype":"float16"}`,
		},
	} {
		o := mustParse(t, c.before)
		dtype := o.DType()
		o.SetDType(tensor.Float16)
		if dtype != c.dtype || flat(written(o)) != c.after {
			t.Errorf("%s has %q, and becomes %s", c.before, dtype, flat(written(o)))
		}
	}
}
