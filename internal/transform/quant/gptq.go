package quant

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// gptq reads codes that are packed down the columns of [in, out], and zero points along the rows of [groups, out].
func gptq(c *checkpoint) ([]weight, error) { return qweights(c, packing.gptqValues) }

// A matrixReader returns the weight of a module as [out, in].
type matrixReader func(p packing, c *checkpoint, module string) *array.Array

// qweights finds the weights of GPTQ and AWQ, which share their names and settings.
func qweights(c *checkpoint, readMatrix matrixReader) (weights []weight, err error) {
	settings, err := readPackings(c)
	if err := cmp.Or(err, c.refuseStrays(".qweight", ".qzeros", ".scales", ".g_idx")); err != nil {
		return nil, err
	}
	c.drop(".activation_global_scale_bits")
	for module, codes := range c.ending(".qweight") {
		companions := c.findEach(module, ".qzeros", ".scales", ".g_idx")
		w := weight{name: module + ".weight", codes: codes, companions: companions, isPacked: true}
		w.values = func(context.Context) *array.Array {
			dense := readMatrix(settings.of(module), c, module)
			switch lastName(module) {
			case "embed_tokens", "embed_in", "tok_embeddings", "word_embeddings", "wte", "shared":
				return array.Transpose(dense) // GPTQModel treats the tokens as the inputs
			case "embed", "embedding", "embeddings":
				return dense.WithErr(fault.Unsupported(
					"cannot tell whether it is an embedding or a linear module, which is stored transposed"))
			}
			return c.oriented(module, dense)
		}
		weights = append(weights, w)
	}
	return weights, nil
}

func (p packing) gptqValues(c *checkpoint, module string) *array.Array {
	words := c.matrix(module+".qweight", tensor.Int32)
	if words.Err != nil {
		return words
	}
	if p.bits == 3 && p.isLessOne && p.earlyWriter != "" {
		return words.WithErr(fault.Unsupported("%.100q wrote 3-bit zero points of the format gptq in a way of its own",
			p.earlyWriter))
	}
	in, out := words.Shape[0]*32/p.bits, words.Shape[1]
	tiles := values.Tiles{Rows: 1, Columns: max(p.groupSize, 0)}
	if c.find(module+".g_idx") != nil || p.isShuffled && groupsIn(in, p.groupSize) > 1 {
		tiles.TileOf = c.need(module+".g_idx", tensor.Int32, tensor.Int64)
		if count := tiles.TileOf.Elements(); count <= in && groupsIn(count*p.bits, 32) == words.Shape[0] {
			in = count // the last word may be padded
		}
	} else if in*p.bits%32 != 0 {
		return words.WithErr(fault.Malformed("%d rows of words are no whole number of codes of %d bits",
			words.Shape[0], p.bits))
	}
	groups := groupsIn(in, p.groupSize)
	packedZeros := c.shaped(module+".qzeros", tensor.Shape{groups, groupsIn(out*p.bits, 32)}, tensor.Int32)
	zeros := p.zeroPoints(packedZeros, out)
	if p.isSymmetric {
		zeros = p.checkCentred(zeros)
	}
	tiles.Codes = values.Fields(array.Transpose(words), p.bits, in)
	tiles.Scales = array.Transpose(c.shaped(module+".scales", tensor.Shape{groups, out}, scaleTypes...))
	tiles.Zeros = array.Transpose(zeros)
	return tiles.Values()
}

// zeroPoints unpacks the zero points. The format gptq stores each less one, and this reverses how GPTQModel
// subtracts it: from the whole word, so that a zero borrows from its neighbour, but at three bits from each field.
func (p packing) zeroPoints(words *array.Array, out int64) *array.Array {
	switch {
	case !p.isLessOne:
		return values.Unpack(words, p.bits, out)
	case p.bits == 3:
		addToFields := func(dst []uint8, src []byte) {
			for i, field := range src {
				dst[i] = (field + 1) % 8
			}
		}
		fields := values.Unpack(words, p.bits, out)
		return array.Convert("plus-one-mod-8", fields, tensor.Block{Elements: 1, Bytes: 1}, addToFields)
	}
	ones := ^uint32(0) / (1<<p.bits - 1) // 0x11111111 for four bits
	addToWords := func(dst []uint32, src []byte) {
		for i := range dst {
			dst[i] = binary.LittleEndian.Uint32(src[4*i:]) + ones
		}
	}
	added := array.Convert(fmt.Sprint("plus-", ones), words, tensor.Block{Elements: 1, Bytes: 4}, addToWords)
	return values.Unpack(added, p.bits, out)
}

// checkCentred returns symmetric zero points that fail to read if they are all off by one, which shows that the config
// names the wrong one of the two formats. Other values pass, since early configs say "sym" where it is not so.
func (p packing) checkCentred(zeros *array.Array) *array.Array {
	middle := uint8(1) << (p.bits - 1)
	offByOne := middle - 1
	if p.isLessOne {
		offByOne = middle + 1
	}
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		err := array.Elements(ctx, in[0], dst, first)
		if err != nil || dst[0] != offByOne {
			return err
		}
		sample := make([]uint8, min(zeros.Size, 4096))
		err = array.Elements(ctx, in[0], sample, 0)
		if err != nil || bytes.Count(sample, []byte{offByOne}) < len(sample) {
			return err
		}
		return fault.Corrupt(`the zero points are all %d, where "sym" makes them %d: `+
			"the config has the wrong checkpoint_format, of gptq and gptq_v2", offByOne, middle)
	}
	return array.Compute(fmt.Sprint("centred", offByOne), zeros.Shape, 1, kernel, zeros)
}
