package recipe_test

import (
	"errors"
	"strings"
	"testing"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/test/modeltest"
)

// checkpoint writes a folder with that config and a weight of that type. A float8 one has a scale.
func checkpoint(t *testing.T, config string, dtype tensor.DType) string {
	t.Helper()
	folder, shape := modeltest.Files{"config.json": []byte(config)}.Write(t), tensor.Shape{2, 2}
	size, _ := dtype.Size(shape)
	var w safetensors.Writer
	err := w.Add("a.weight", tensor.FromBytes(dtype, shape, make([]byte, size)))
	if dtype == tensor.Float8E4M3FN {
		err = errors.Join(err, w.Add("a.weight_scale", tensor.FromSlice(nil, []float32{2})))
	}
	if err := errors.Join(err, w.WriteFile(folder+"/model.safetensors")); err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestArithmeticRefusesCodesInAnyModel(t *testing.T) {
	dense := checkpoint(t, "{}", tensor.Float32)
	for config, advice := range map[string]string{
		`{}`: "give one with --config",
		`{"quantization_config": {"quant_method": "fp8"}}`:   "add --dequantize",
		`{"quantization_config": {"quant_method": "other"}}`: "--dequantize cannot read it either",
	} {
		codes := checkpoint(t, config, tensor.Float8E4M3FN)
		for _, c := range []struct{ source, flag, value string }{
			{codes, "--dtype", "float16"}, {codes, "--average", dense}, {dense, "--average", codes},
		} {
			_, err := openWith(t, c.source, c.flag, c.value, "--drop=*_scale") // the names and shapes then agree
			if !errors.Is(err, fault.ErrMisuse) || !strings.Contains(err.Error(), c.flag+" would corrupt") ||
				!strings.Contains(err.Error(), codes) || !strings.Contains(err.Error(), advice) {
				t.Errorf("%s, %v: got %v", config, c, err)
			}
		}
	}
}

func TestArithmeticRefusesWhatMayBeCodesBesideADamagedConfig(t *testing.T) {
	dense, codes := checkpoint(t, "{}", tensor.Float32), checkpoint(t, `{"quantization_con`, tensor.Float8E4M3FN)
	for _, c := range []struct{ source, flag, value string }{
		{codes, "--dtype", "float16"}, {codes, "--average", dense}, {dense, "--average", codes},
	} {
		_, err := openWith(t, c.source, c.flag, c.value, "--drop=*_scale")
		if !errors.Is(err, tensor.ErrMalformed) || !strings.Contains(err.Error(), c.flag+" must know") ||
			!strings.Contains(err.Error(), codes) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}
