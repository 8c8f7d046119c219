//go:build !amd64 || noasm

package quantize

// useVectors keeps the stand-ins below from being called.
var useVectors = false

var (
	vectorRanges       func(ranges []valueRange, values []float32, size int) uint32
	vectorEncodeGroups func(codes []byte, values []float32, size int, maps []codeMap, r *rounding)
	vectorFit          func(tiles []tile, s *search, count, margin float32)
	vectorSnap         func(t *tile, s *search, scaleUnit, minimumUnit float32)

	vectorGreatestMagnitude func(values []float32) uint32
	vectorEncodeFP8         func(codes []byte, values []float32, factor float32)
)
