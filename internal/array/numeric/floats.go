package numeric

import (
	"sync"
	"unsafe"

	"tensorfs/formats/tensor"
)

// A Precision is one of the float types that fused kernels write.
type Precision int

// The precisions.
const (
	Single Precision = iota // float32
	Half                    // float16
	Brain                   // bfloat16
	precisions
)

var precisionTypes = [precisions]tensor.DType{Single: tensor.Float32, Half: tensor.Float16, Brain: tensor.BFloat16}

// PrecisionOf returns the precision that a type has, if it is one of the three.
func PrecisionOf(dtype tensor.DType) (Precision, bool) {
	for precision, candidate := range precisionTypes {
		if candidate == dtype {
			return Precision(precision), true
		}
	}
	return Single, false
}

// Bytes returns the size of an element.
func (p Precision) Bytes() int {
	if p == Single {
		return 4
	}
	return 2
}

// Floats are elements of any [Precision]. Data must be aligned for them.
type Floats struct {
	Precision Precision
	Data      []byte
}

// Len returns the number of elements.
func (f Floats) Len() int { return len(f.Data) / f.Precision.Bytes() }

// Slice returns the elements from start up to end.
func (f Floats) Slice(start, end int) Floats {
	size := f.Precision.Bytes()
	return Floats{f.Precision, f.Data[start*size : end*size]}
}

var (
	roundToHalf  = Narrow(tensor.Float32, tensor.Float16)
	roundToBrain = Narrow(tensor.Float32, tensor.BFloat16)
)

// Round fills f with the first values of src, as [Narrow] rounds them.
func (f Floats) Round(src []float32) {
	switch f.Precision {
	case Half:
		roundToHalf(reinterpret[uint16](f.Data), src)
	case Brain:
		roundToBrain(reinterpret[uint16](f.Data), src)
	default:
		copy(f.Data, reinterpret[byte](src[:f.Len()]))
	}
}

// batchElements is how many elements go through several passes at a time. So few stay in the processor's first cache.
// It is a multiple of every type's block, so that each batch starts on one.
const batchElements = 2048

var (
	batches     = sync.Pool{New: func() any { return new([batchElements]float32) }}
	codeBatches = sync.Pool{New: func() any { return new([batchElements + 2]byte) }} // see CodeFormat.widen for the 2
)

// fillInBatches fills f with what compute gives for each batch, rounded. start is the index of the batch in f.
func (f Floats) fillInBatches(compute func(batch []float32, start int)) {
	buffer := batches.Get().(*[batchElements]float32)
	defer batches.Put(buffer)
	for start, count := 0, f.Len(); start < count; start += batchElements {
		part := f.Slice(start, min(start+batchElements, count))
		if f.Precision == Single {
			compute(reinterpret[float32](part.Data), start)
			continue
		}
		compute(buffer[:part.Len()], start)
		part.Round(buffer[:])
	}
}

// reinterpret returns the same memory as elements of another type. Like the rest of tensorfs,
// it takes the machine to be little-endian.
func reinterpret[To, From any](from []From) []To {
	size := uintptr(len(from)) * unsafe.Sizeof(*new(From))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), size/unsafe.Sizeof(*new(To)))
}
