//go:build !noasm

package quantize

import "golang.org/x/sys/cpu"

// useVectors is cleared by tests, to run the portable code.
var useVectors = cpu.X86.HasAVX2

// These kernels check no bounds, and need at least one group or run. Their portable twins say what they compute.

// vectorRanges returns the bits of the greatest magnitude.
//
//go:noescape
func vectorRanges(ranges []valueRange, values []float32, size int) uint32

//go:noescape
func vectorEncodeGroups(codes []byte, values []float32, size int, maps []codeMap, r *rounding)

//go:noescape
func vectorFit(tiles []tile, s *search, count, margin float32)

//go:noescape
func vectorSnap(t *tile, s *search, scaleUnit, minimumUnit float32)

//go:noescape
func vectorGreatestMagnitude(values []float32) uint32

//go:noescape
func vectorEncodeFP8(codes []byte, values []float32, factor float32)
