package quant

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// compressedTensors reads llm-compressor's scheme: (code - zero point) * scale, with settings for each group of
// modules.
func compressedTensors(c *checkpoint) (weights []weight, err error) {
	targets, err := readTargets(c.settings)
	if err != nil {
		return nil, err
	}
	c.dropActivationScales()
	for t := range c.tensors {
		name, isPacked := strings.CutSuffix(t.Name, "_packed")
		module, isWeight := strings.CutSuffix(name, ".weight")
		if !isWeight || !isPacked && (!mayBeCodes(*t) || len(t.Shape) < 2) {
			continue
		}
		candidates, err := targets.groupsOf(module)
		if err != nil {
			return nil, err
		}
		w := compressed{checkpoint: c, name: name, codes: t, isCertain: len(candidates) == 1}
		weights = append(weights, weight{
			name: name, codes: t, isPacked: isPacked,
			companions: c.findEach(name, "_scale", "_global_scale", "_zero_point", "_g_idx", "_shape"),
			values:     func(ctx context.Context) *array.Array { return byElimination(ctx, w, candidates) },
		})
	}
	return weights, nil
}

// A compressed is one weight of a compressed-tensors checkpoint.
type compressed struct {
	*checkpoint
	name      string // its companions' names start with it
	codes     *tensor.Tensor
	isCertain bool // only one group can be its own
}

// byElimination tries each group that the weight may belong to. Those that fit its tensors must give the same values.
func byElimination(ctx context.Context, w compressed, groups []*configGroup) (found *array.Array) {
	var misfits []string
	var last *array.Array
	for _, g := range groups {
		last = w.values(ctx, g)
		switch {
		case last.Err != nil:
			misfits = append(misfits, fmt.Sprintf("under %.40q, %v", g.name, last.Err))
		case found != nil && found.Key() != last.Key():
			return array.Failed(fault.Unsupported("it fits several config_groups, " +
				"and their targets do not tell by its name which is its own"))
		default:
			found = last
		}
	}
	switch {
	case found != nil:
		return found
	case len(groups) == 1:
		return last
	}
	err := fault.Malformed("it fits none of the config_groups: %.1000s", strings.Join(misfits, "; "))
	return array.Failed(cmp.Or(ctx.Err(), err))
}

func (w compressed) values(ctx context.Context, g *configGroup) *array.Array {
	codes, scales := w.need(w.name+g.ending, g.stored), w.need(w.name+"_scale")
	if g.hasExponents {
		scales = exponents(scales)
	}
	var zeros *array.Array
	if !g.symmetric || w.find(w.name+"_zero_point") != nil { // early versions kept the zeros of symmetric weights
		zeros = w.need(w.name + "_zero_point")
	}
	switch g.stored {
	case tensor.Int32:
		codes, zeros = w.unpack(ctx, g, codes, scales, zeros)
	case tensor.Uint8:
		codes = e2m1Pairs(codes)
	}
	if g.isGrouped {
		codes = g.wholeGroups(codes)
	}
	tiles := g.tiles(codes, scales)
	if zeros != nil {
		tiles.Zeros = g.fit(codes, zeros, "zero points")
	}
	if g.hasGlobalScale || w.find(w.name+"_global_scale") != nil {
		tiles.Scales = values.Divide(tiles.Scales, w.need(w.name+"_global_scale"))
	}
	if g.isReordered || w.find(w.name+"_g_idx") != nil {
		tiles.TileOf = groupIndices(w.need(w.name+"_g_idx", tensor.Int32, tensor.Int64), g)
	}
	return tiles.Values()
}

// groupIndices returns each column's group. Indices that were never set are -1, and leave the columns in order.
func groupIndices(stored *array.Array, g *configGroup) *array.Array {
	if !g.isGrouped {
		return stored.WithErr(fault.Unsupported("it has a weight_g_idx, but its strategy has no groups"))
	}
	kernel := func(ctx context.Context, in array.Readers, dst []int64, first int64) error {
		var start [1]int64
		if err := array.Elements(ctx, in[0], start[:], 0); err != nil {
			return err
		}
		if start[0] != -1 {
			return array.Elements(ctx, in[0], dst, first)
		}
		for i := range dst {
			dst[i] = (first + int64(i)) / g.columns
		}
		return nil
	}
	op := fmt.Sprint("g_idx", g.columns)
	return array.Compute(op, slices.Clone(stored.Shape), 1, kernel, array.Cast(stored, tensor.Int64))
}
