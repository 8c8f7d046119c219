package torch

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/pickle"
)

// element is a torch dtype.
type element struct {
	dtype tensor.DType
	width int64 // in bytes; 0 if unknown
	// components is 2 for complex types, whose halves are byte-swapped and negated separately, and otherwise 1.
	components int64
}

// elements holds each dtype under its name, and under that of its storage class.
var elements = func() map[string]*element {
	byName := map[string]*element{}
	for names, e := range map[string]*element{
		"float64 DoubleStorage":           {tensor.Float64, 8, 1},
		"float32 FloatStorage":            {tensor.Float32, 4, 1},
		"float16 HalfStorage":             {tensor.Float16, 2, 1},
		"bfloat16 BFloat16Storage":        {tensor.BFloat16, 2, 1},
		"int64 LongStorage":               {tensor.Int64, 8, 1},
		"int32 IntStorage QInt32Storage":  {tensor.Int32, 4, 1},
		"int16 ShortStorage":              {tensor.Int16, 2, 1},
		"int8 CharStorage QInt8Storage":   {tensor.Int8, 1, 1},
		"uint8 ByteStorage QUInt8Storage": {tensor.Uint8, 1, 1},
		"UntypedStorage _UntypedStorage":  {tensor.Uint8, 1, 1},
		"bool BoolStorage":                {tensor.Bool, 1, 1},
		"complex128 ComplexDoubleStorage": {tensor.Complex128, 16, 2},
		"complex64 ComplexFloatStorage":   {tensor.Complex64, 8, 2},
		"QUInt4x2Storage":                 {tensor.Uint4, 1, 1},
		"QUInt2x4Storage":                 {tensor.Uint2, 1, 1},
		"uint64":                          {tensor.Uint64, 8, 1},
		"uint32":                          {tensor.Uint32, 4, 1},
		"uint16":                          {tensor.Uint16, 2, 1},
		"float8_e4m3fn":                   {tensor.Float8E4M3FN, 1, 1},
		"float8_e4m3fnuz":                 {tensor.Float8E4M3FNUZ, 1, 1},
		"float8_e5m2":                     {tensor.Float8E5M2, 1, 1},
		"float8_e5m2fnuz":                 {tensor.Float8E5M2FNUZ, 1, 1},
		"float8_e8m0fnu":                  {tensor.Float8E8M0FNU, 1, 1},
		"float4_e2m1fn_x2":                {tensor.Float4E2M1FN, 1, 1},
		"complex32":                       {tensor.Unknown("complex32"), 4, 2},
		"bcomplex32":                      {tensor.Unknown("bcomplex32"), 4, 2},
		"bits16":                          {tensor.Unknown("bits16"), 2, 1},
		"bits8":                           {tensor.Unknown("bits8"), 1, 1},
		"bits4x2":                         {tensor.Unknown("bits4x2"), 1, 1},
		"bits2x4":                         {tensor.Unknown("bits2x4"), 1, 1},
		"bits1x8":                         {tensor.Unknown("bits1x8"), 1, 1},
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = e
		}
	}
	return byName
}()

// elementOf looks up a dtype or a storage class. The module may be that of any device, such as torch.cuda.
func elementOf(global pickle.Value) *element {
	full := pickle.Name(global)
	name := full[strings.LastIndexByte(full, '.')+1:]
	if e := elements[name]; e != nil && strings.HasPrefix(full, "torch.") {
		return e
	}
	return &element{dtype: tensor.Unknown(name[:min(len(name), 100)]), components: 1}
}
