package values_test

import (
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

func TestBlankTensorsAreToldByReasonAndNotByMessage(t *testing.T) {
	for name, c := range map[string]struct {
		part tensor.Part
		want bool
	}{
		"no data":           {tensor.Part{DType: tensor.Float32, Err: fault.NoData("any words")}, true},
		"strings":           {tensor.Part{DType: tensor.Unknown("<U8"), Err: fault.Unsupported("text")}, true},
		"a quoted name":     {tensor.Part{DType: tensor.Float32, Err: fault.Unsupported("'dataspace is null'")}, false},
		"bytes supplied":    {tensor.Part{DType: tensor.Float32, Size: 4, Err: fault.NoData("any words")}, false},
		"malformed strings": {tensor.Part{DType: tensor.Unknown("<U8"), Err: fault.Malformed("cut")}, false},
	} {
		if got := values.IsBlank(new(values.Dense(name, &c.part))); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
