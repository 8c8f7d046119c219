package zarr

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// zeroFill matches the JSON forms of zero. A complex number is written as a pair.
var zeroFill = lazy.Regexp(`^(|null|false|0(\.0)?|\[\s*0(\.0)?\s*,\s*0(\.0)?\s*\])$`)

// fillBits returns the bits of the fill value, which every element of an absent chunk has. As in TensorStore, null
// means zero.
func (a *Array) fillBits() (uint64, error) {
	text, dtype, bits := string(a.fill), a.kind.DType, int(8*a.kind.Width)
	var word string
	if json.Unmarshal(a.fill, &word) != nil {
		word = text
	}
	number, err := strconv.ParseFloat(word, 64) // it also accepts "NaN" and "-Infinity"
	single := float32(number)
	if word == "NaN" { // Go's NaN has a payload, and zarr's has none
		number = math.Float64frombits(0x7ff8 << 48)
		single = math.Float32frombits(0x7fc0 << 16)
	}
	switch isExact := word == "NaN" || float64(single) == number; {
	case zeroFill().MatchString(text) && (dtype != tensor.Float8E8M0FNU || text == "null"): // that type has no zero
		return 0, nil
	case dtype == tensor.Bool && text == "true":
		return 1, nil
	case err != nil:
	case strings.HasPrefix(string(dtype), "int"):
		if value, err := strconv.ParseInt(text, 10, bits); err == nil {
			return uint64(value), nil
		}
	case strings.HasPrefix(string(dtype), "uint"):
		if value, err := strconv.ParseUint(text, 10, bits); err == nil {
			return value, nil
		}
	case dtype == tensor.Float64:
		return math.Float64bits(number), nil
	case dtype == tensor.Float32:
		return uint64(math.Float32bits(single)), nil
	case dtype == tensor.Float16 && isExact:
		return uint64(float16.Fromfloat32(single).Bits()), nil
	case dtype == tensor.BFloat16 && isExact && uint16(math.Float32bits(single)) == 0:
		return uint64(math.Float32bits(single) >> 16), nil
	}
	return 0, fault.Unsupported("a chunk is absent, and the fill value %.60q is not read for %s", text, dtype)
}

// filled returns the bytes of an absent chunk.
func (a *Array) filled(size tensor.Shape) *array.Array {
	bits, err := a.fillBits()
	switch {
	case err != nil:
		return array.Failed(err)
	case bits == 0 || a.kind.Width == 1:
		return array.Constant(uint8(bits), a.inBytes(size))
	case a.kind.Width == 2:
		return array.Constant(uint16(bits), size)
	case a.kind.Width == 4:
		return array.Constant(uint32(bits), size)
	}
	return array.Constant(bits, size)
}
