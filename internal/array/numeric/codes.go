package numeric

import (
	"tensorfs/formats/tensor"
)

// A CodeFormat describes the codes of a quantised weight: how they lie in memory, and which number each stands for.
type CodeFormat struct {
	dtype tensor.DType // of the numbers; empty if they come from a table of the caller's
	bits  int          // from one code to the next

	convert func([]float32, []byte) // for codes of whole bytes

	// The rest is for 4-bit codes.
	book   *Codebook
	levels *[16]float32 // the entries of book
	shift  int          // the position of the first code within its byte or word
}

// HasFormat reports whether a type is real, and its elements have 4 bits or whole bytes.
func HasFormat(dtype tensor.DType) bool {
	block, _ := dtype.Block()
	return Float32(dtype) != nil && (block.Elements == 1 || block == tensor.Block{Elements: 2, Bytes: 1})
}

// FormatOf returns the format of a type for which [HasFormat] is true.
func FormatOf(dtype tensor.DType) *CodeFormat {
	block, _ := dtype.Block()
	convert := Float32(dtype)
	if block.Elements == 1 {
		return &CodeFormat{dtype: dtype, bits: 8 * int(block.Bytes), convert: convert}
	}
	levels := new([16]float32)
	convert(levels[:], []byte{0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe})
	format := TableFormat(levels)
	format.dtype = dtype
	return format
}

// TableFormat returns the format of 4-bit indices into levels, two in each byte, the low one first. It keeps levels.
func TableFormat(levels *[16]float32) *CodeFormat {
	return &CodeFormat{bits: 4, book: NewCodebook(levels[:]), levels: levels}
}

// HighFirst returns a format of 4-bit codes whose bytes have their first code in the high half.
func (c CodeFormat) HighFirst() *CodeFormat {
	c.shift = 4
	return &c
}

// InWords returns a format of 4-bit codes that each lie in a 32-bit word of their own, as its nibble of that index.
// The words must be aligned.
func (c CodeFormat) InWords(nibble int) *CodeFormat {
	c.bits = 32
	c.shift = 4 * nibble
	return &c
}

// Bits returns the distance from one code to the next.
func (c *CodeFormat) Bits() int { return c.bits }

// bytes returns the part of src that holds count codes, from the code first on.
func (c *CodeFormat) bytes(src []byte, first, count int) []byte {
	return src[first*c.bits/8 : ((first+count)*c.bits+7)/8]
}

// widen fills dst, which has at most batchElements, with the numbers of the codes from first on.
func (c *CodeFormat) widen(dst []float32, src []byte, first int) {
	src = c.bytes(src, first, len(dst))
	if c.book == nil {
		c.convert(dst, src)
		return
	}
	codes := codeBatches.Get().(*[batchElements + 2]byte)
	defer codeBatches.Put(codes)
	if c.bits == 32 {
		Field(codes[:len(dst)], reinterpret[uint32](src), uint32(c.shift), 4)
		c.book.LookUp(dst, codes[:])
		return
	}
	// Whole bytes are unpacked, which may give one code too many at each end.
	Unpack(codes[:2*len(src)], src, 4, 0)
	if c.shift != 0 {
		for i := 0; i < 2*len(src); i += 2 {
			codes[i], codes[i+1] = codes[i+1], codes[i]
		}
	}
	c.book.LookUp(dst, codes[first%2:])
}
