package codec

import (
	"fmt"
	"io"

	"tensorfs/formats/tensor"
)

// Pack returns the step that packs count elements of that many bits, the first into the lowest bits.
// In its input, each element is in the low bits of a byte of its own.
func Pack(count, bits int64) tensor.Step { return packStep{count, bits} }

type packStep struct{ count, bits int64 }

func (s packStep) Name() string { return "unpacked" }
func (s packStep) Key() string  { return fmt.Sprintf("pack(%d,%d)", s.count, s.bits) }
func (s packStep) Size() int64  { return s.bytesOf(s.count) }

func (s packStep) bytesOf(count int64) int64 { return count/8*s.bits + (count%8*s.bits+7)/8 }

func (s packStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	buffer := make([]byte, min(s.count, bufferSize))
	for first := int64(0); first < s.count; first += bufferSize {
		elements := buffer[:min(bufferSize, s.count-first)]
		if err := readAt(src, elements, first); err != nil {
			return err
		}
		packed := elements[:0]
		var pending, pendingBits uint
		for _, element := range elements {
			pending |= (uint(element) & (1<<s.bits - 1)) << pendingBits
			pendingBits += uint(s.bits)
			if pendingBits >= 8 {
				packed = append(packed, byte(pending))
				pending >>= 8
				pendingBits -= 8
			}
		}
		if pendingBits > 0 {
			packed = append(packed, byte(pending))
		}
		if _, err := dst.WriteAt(packed, s.bytesOf(first)); err != nil {
			return err
		}
	}
	return nil
}
