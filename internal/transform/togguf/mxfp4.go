package togguf

import (
	"context"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

const (
	mxfp4 tensor.DType = "mxfp4"

	mxfp4CodeBytes  = 16 // of a block, which has 32 codes
	mxfp4BlockBytes = 1 + mxfp4CodeBytes
)

// packMXFP4 joins the codes and the scales of gpt-oss's experts into ggml's blocks, which hold the same values.
// Unlike the dense weights, those are [experts, out, in].
func packMXFP4(m *model.Model) (*model.Model, error) {
	e := transform.NewEdit(m)
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		name, isCodes := strings.CutSuffix(t.Name, "_blocks")
		scales, hasScales := m.Find(name + "_scales")
		switch {
		case isCodes && hasScales:
			if !fitMXFP4(t, scales) {
				return nil, fault.Malformed("%.200q and its scales are not experts in MXFP4 blocks", t.Name)
			}
			e.Compute(name, joinMXFP4(values.Of(t), values.Of(scales)), mxfp4, t, scales)
		case !strings.HasSuffix(t.Name, "_proj_scales"):
			e.Keep(t)
		}
	}
	return e.Model()
}

func fitMXFP4(codes, scales *tensor.Tensor) bool {
	hasBytes := codes.DType == tensor.Uint8 && (scales.DType == tensor.Uint8 || scales.DType == tensor.Float8E8M0FNU)
	hasBlocks := len(codes.Shape) == 4 && codes.Shape[3] == mxfp4CodeBytes
	return hasBytes && hasBlocks && slices.Equal(codes.Shape[:3], scales.Shape)
}

// joinMXFP4 puts each scale before its codes. The checkpoint has codes 2j and 2j+1 in byte j, and ggml j and j+16.
func joinMXFP4(codes, scales *array.Array) *array.Array {
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, offset int64) error {
		first, count := offset/mxfp4BlockBytes, len(dst)/mxfp4BlockBytes
		packed, exponents := make([]byte, count*mxfp4CodeBytes), make([]byte, count)
		if err := in[0].Read(ctx, packed, first*mxfp4CodeBytes); err != nil {
			return err
		}
		if err := in[1].Read(ctx, exponents, first); err != nil {
			return err
		}
		for i, exponent := range exponents {
			from, block := packed[i*mxfp4CodeBytes:], dst[i*mxfp4BlockBytes:]
			block[0] = exponent
			for j := range mxfp4CodeBytes / 2 {
				early, late := from[j], from[j+mxfp4CodeBytes/2]
				block[1+2*j] = early&0x0F | late<<4
				block[2+2*j] = early>>4 | late&0xF0
			}
		}
		return nil
	}
	size := tensor.Shape{scales.Size * mxfp4BlockBytes}
	shape := tensor.Shape{codes.Shape[0], codes.Shape[1], codes.Shape[2] * 2 * mxfp4CodeBytes}
	return array.As(array.Compute("join-mxfp4", size, mxfp4BlockBytes, kernel, codes, scales), mxfp4, shape)
}
