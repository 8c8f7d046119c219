package convert

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/model"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform"
)

// castFrom returns a model whose tensor "w" has these values, cast to dtype.
func castFrom(t *testing.T, values []float64, dtype tensor.DType) *model.Model {
	source := modeltest.Files{
		"__metadata__.json": []byte("{}"),
		"w.json":            fmt.Appendf(nil, `{"dtype": "float64", "shape": [%d]}`, len(values)),
		"w.bin":             must(binary.Append(nil, binary.LittleEndian, values)),
	}.Write(t)
	return must(transform.Cast(dtype)(t.Context(), open(t, source)))
}

func TestAFiniteValueNeverBecomesInfinite(t *testing.T) {
	inf := math.Inf(1)
	late := make([]float64, 1<<20+3)
	late[0], late[len(late)-1] = inf, 1e5
	for _, c := range []struct {
		values []float64
		dtype  tensor.DType
		advice string // "" if it converts
	}{
		{[]float64{65504, 65519.9, -inf, inf, math.NaN()}, tensor.Float16, ""},
		{[]float64{1, 65520}, tensor.Float16, "--dtype bfloat16, or leave the tensor out with --drop"},
		{[]float64{1, 2, 3, -7e4, 5}, tensor.Float16, "--dtype bfloat16"},
		{late, tensor.Float16, "100000 is too large for float16"},
		{[]float64{7e4, -3e38}, tensor.BFloat16, ""},
		{[]float64{-math.MaxFloat32}, tensor.BFloat16, "--dtype float32"},
		{[]float64{1, 1e39}, tensor.Float32, "infinite; leave"},
	} {
		for _, options := range []Options{{Out: "out.safetensors"}, {Out: "out.zt", ZT: &zt.Options{Zstd: true}}} {
			dir := t.TempDir()
			options.Out = filepath.Join(dir, options.Out)
			_, err := Run(t.Context(), castFrom(t, c.values, c.dtype), options)
			if c.advice == "" {
				must(0, err)
				continue
			}
			message := fmt.Sprint(err)
			isClear := strings.Contains(message, `"w"`) && strings.Contains(message, c.advice)
			if !errors.As(err, new(*OverflowError)) || !isClear || len(must(os.ReadDir(dir))) > 0 {
				t.Errorf("%v as %s in %s: got %v", c.values[len(c.values)-1], c.dtype, options.Out, err)
			}
		}
	}
}

func TestAFailureRemovesOnlyAFolderThatItMade(t *testing.T) {
	m := castFrom(t, []float64{1e5}, tensor.Float16)
	for out, wasThere := range map[string]bool{t.TempDir() + "/": true, t.TempDir() + "/new/": false} {
		_, err := Run(t.Context(), m, Options{Out: out})
		_, statErr := os.Stat(out)
		if !errors.As(err, new(*OverflowError)) || (statErr == nil) != wasThere {
			t.Errorf("%s: got %v, and then %v", out, err, statErr)
		}
	}
}

func TestTheCheckChangesNoByte(t *testing.T) {
	out := t.TempDir() + "/out.safetensors"
	must(Run(t.Context(), castFrom(t, []float64{1, math.Inf(-1), 65504}, tensor.Float16), Options{Out: out}))
	if got := lettersIn(out); got != "\x00\x3c\x00\xfc\xff\x7b" {
		t.Errorf("got %x", got)
	}
}
