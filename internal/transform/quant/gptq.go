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

// gptq packs codes down the columns of [in, out], and zero points along the rows of [groups, out].
func gptq(c *checkpoint) ([]weight, error) { return qweights(c, packing.gptqValues) }

// qweights finds the weights of GPTQ and AWQ, which share their names and settings. matrix gives one as [out, in].
func qweights(c *checkpoint, matrix func(packing, *checkpoint, string) *array.Array) (weights []weight, err error) {
	settings, err := readPackings(c)
	if err = cmp.Or(err, c.refuseStrays(".qweight", ".qzeros", ".scales", ".g_idx")); err != nil {
		return nil, err
	}
	c.drop(".activation_global_scale_bits")
	for module, codes := range c.ending(".qweight") {
		weights = append(weights, weight{
			name: module + ".weight", codes: codes, companions: c.findEach(module, ".qzeros", ".scales", ".g_idx"), isPacked: true,
			values: func(context.Context) *array.Array {
				dense := matrix(settings.of(module), c, module)
				switch lastName(module) {
				case "embed_tokens", "embed_in", "tok_embeddings", "word_embeddings", "wte", "shared":
					return array.Transpose(dense) // GPTQModel takes the tokens for the inputs
				case "embed", "embedding", "embeddings":
					return dense.WithErr(fault.Unsupported("cannot tell whether it is an embedding or a linear module, which is stored transposed"))
				}
				return c.oriented(module, dense)
			},
		})
	}
	return weights, nil
}

func (p packing) gptqValues(c *checkpoint, module string) *array.Array {
	words := c.matrix(module+".qweight", tensor.Int32)
	if words.Err != nil {
		return words
	} else if p.bits == 3 && p.isLessOne && p.earlyWriter != "" {
		return words.WithErr(fault.Unsupported("%.100q wrote 3-bit zero points of the format gptq in a way of its own", p.earlyWriter))
	}
	in, out := words.Shape[0]*32/p.bits, words.Shape[1]
	tiles := values.Tiles{Rows: 1, Columns: max(p.groupSize, 0)}
	if c.find(module+".g_idx") != nil || p.isShuffled && groupsIn(in, p.groupSize) > 1 {
		tiles.TileOf = c.need(module+".g_idx", tensor.Int32, tensor.Int64)
		if count := tiles.TileOf.Elements(); count <= in && groupsIn(count*p.bits, 32) == words.Shape[0] {
			in = count // the last word may be padded
		}
	} else if in*p.bits%32 != 0 {
		return words.WithErr(fault.Malformed("%d rows of words are no whole number of codes of %d bits", words.Shape[0], p.bits))
	}
	groups := groupsIn(in, p.groupSize)
	zeros := p.zeroPoints(c.shaped(module+".qzeros", tensor.Shape{groups, groupsIn(out*p.bits, 32)}, tensor.Int32), out)
	tiles.Codes = values.Unpack(array.Transpose(words), p.bits, in)
	tiles.Scales = array.Transpose(c.shaped(module+".scales", tensor.Shape{groups, out}, scaleTypes...))
	if tiles.Zeros = array.Transpose(zeros); p.isSymmetric {
		tiles.Zeros = array.Transpose(p.centred(zeros))
	}
	return tiles.Values()
}

// zeroPoints adds the one back as GPTQModel takes it off: from the whole word, so that a zero borrows from its neighbour,
// but at three bits from each field.
func (p packing) zeroPoints(words *array.Array, out int64) *array.Array {
	switch {
	case !p.isLessOne:
		return values.Unpack(words, p.bits, out)
	case p.bits == 3:
		return array.Convert("plus-one-mod-8", values.Unpack(words, p.bits, out), tensor.Block{Elements: 1, Bytes: 1}, func(dst []uint8, src []byte) {
			for i, field := range src {
				dst[i] = (field + 1) % 8
			}
		})
	}
	ones := ^uint32(0) / (1<<p.bits - 1) // 0x11111111 for four bits
	return values.Unpack(array.Convert(fmt.Sprint("plus-", ones), words, tensor.Block{Elements: 1, Bytes: 4}, func(dst []uint32, src []byte) {
		for i := range dst {
			dst[i] = binary.LittleEndian.Uint32(src[4*i:]) + ones
		}
	}), p.bits, out)
}

// centred catches a config that names the wrong one of the two formats: symmetric zero points are then all off by one.
// Those that merely differ are let through, since configs of early checkpoints say "sym" where it is not so.
func (p packing) centred(zeros *array.Array) *array.Array {
	middle := uint8(1) << (p.bits - 1)
	mislabelled := middle - 1
	if p.isLessOne {
		mislabelled = middle + 1
	}
	return array.Compute(fmt.Sprint("centred", mislabelled), zeros.Shape, 1, func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		if err := array.Elements(ctx, in[0], dst, first); err != nil || dst[0] != mislabelled {
			return err
		}
		sample := make([]uint8, min(zeros.Size, 4096))
		if err := array.Elements(ctx, in[0], sample, 0); err != nil || bytes.Count(sample, dst[:1]) < len(sample) {
			return err
		}
		return fault.Corrupt("the zero points are all %d, where \"sym\" makes them %d: the config has the wrong checkpoint_format, of gptq and gptq_v2", mislabelled, middle)
	}, zeros)
}
