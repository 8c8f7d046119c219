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

func bitsAndBytes(c *checkpoint) ([]weight, error) {
	if c.settings == nil { // a single file, in which each weight's state says all
		return bnb4Bit(c, tensor.Uint8)
	}
	var is4, is8 bool
	storage := tensor.Uint8
	err := options{
		"load_in_4bit": &is4, "_load_in_4bit": &is4, "load_in_8bit": &is8, "_load_in_8bit": &is8,
		"bnb_4bit_quant_type": oneOf{`"nf4"`, `"fp4"`}, "bnb_4bit_quant_storage": &storage,
		"bnb_4bit_use_double_quant": anything, "bnb_4bit_compute_dtype": anything, "llm_int8_threshold": anything,
		"llm_int8_skip_modules": anything, "llm_int8_enable_fp32_cpu_offload": anything,
		"llm_int8_has_fp16_weight": anything,
	}.read(c.settings)
	switch {
	case err != nil:
		return nil, err
	case is4 == is8:
		return nil, fault.Malformed(`just one of "load_in_4bit" and "load_in_8bit" must be true`)
	case is8:
		return bnbInt8(c)
	}
	return bnb4Bit(c, storage)
}

// bnbInt8 reads int8 codes, with the largest magnitude of each row in the tensor SCB.
func bnbInt8(c *checkpoint) (weights []weight, err error) {
	for module, codes := range c.ending(".weight") {
		if codes.DType != tensor.Int8 && c.find(module+".SCB") == nil {
			continue
		}
		w := weight{name: codes.Name, codes: codes, companions: c.findEach(module, ".SCB", ".weight_format")}
		w.values = func(ctx context.Context) *array.Array {
			tiles := perRow.tiles(c.matrix(codes.Name, tensor.Int8), c.need(module+".SCB", scaleTypes...))
			tiles.Overall = 1.0 / 127
			dense := tiles.Values()
			return c.oriented(module, dense.WithErr(c.checkRowMajor(ctx, module+".weight_format")))
		}
		weights = append(weights, w)
	}
	return weights, cmp.Or(c.refuseStrays(".weight", ".SCB"), c.refuseStrays(".SCB", ".weight_format"))
}

// checkRowMajor refuses the tiled layouts of early versions, which have the same shape.
// The layout is a number in safetensors, and a string in a pickle, where it ends up in the metadata.
func (c *checkpoint) checkRowMajor(ctx context.Context, name string) error {
	format := c.Header().Metadata[name]
	if c.find(name) != nil {
		stored, err := c.Store().ReadAll(ctx, c.need(name, tensor.Uint8), 1)
		if err != nil || slices.Equal(stored, []byte{0}) {
			return err
		}
		format = stored
	}
	if format != nil && format != "row" {
		return fault.Unsupported("its weight_format is %.100v, and only rows are supported", format)
	}
	return nil
}

const stateInfix = ".quant_state.bitsandbytes__"

var bnbCompanions = []string{".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"}

// bnb4Bit reads 4-bit indices into a table, in blocks that run through the flattened weight.
// Each weight's own state gives its settings, whatever the config says. storage is the type that codes are saved as.
func bnb4Bit(c *checkpoint, storage tensor.DType) (weights []weight, err error) {
	hasState := map[string]bool{}
	for state := range c.tensors {
		name, kind, isState := strings.Cut(state.Name, stateInfix)
		if !isState {
			continue
		}
		codes := c.find(name)
		switch {
		case kind != "nf4" && kind != "fp4" || hasState[name]:
			return nil, fault.Unsupported("%.200q is not the state of an NF4 or FP4 weight", state.Name)
		case codes == nil:
			return nil, fault.Malformed("the checkpoint has %.200q but lacks %.200q", state.Name, name)
		}
		hasState[name] = true
		companions := append(c.findEach(name, bnbCompanions...), state)
		w := weight{name: name, codes: codes, companions: companions, isPacked: true}
		w.values = func(ctx context.Context) *array.Array {
			s, err := readState(ctx, c, state.Name, kind)
			if err != nil {
				return array.Failed(fmt.Errorf("its quant_state: %w", err))
			}
			return c.oriented(strings.TrimSuffix(name, ".weight"), s.values(c, name))
		}
		weights = append(weights, w)
	}
	return weights, c.refuseStateless(hasState, storage)
}

// refuseStateless fails for codes or companions whose weight has no state.
// Codes may be saved as floats, so they are recognised by their shape, a single column.
func (c *checkpoint) refuseStateless(hasState map[string]bool, storage tensor.DType) error {
	for t := range c.tensors {
		name, ending := t.Name, "."+lastName(t.Name)
		isCodes := ending == ".weight" && t.DType == storage && len(t.Shape) == 2 && t.Shape[1] == 1
		if slices.Contains(bnbCompanions, ending) {
			name = strings.TrimSuffix(name, ending)
		} else if !isCodes {
			continue
		}
		if !hasState[name] {
			kind := cmp.Or(c.settings.String("bnb_4bit_quant_type"), "fp4")
			return fault.Malformed("the checkpoint has %.200q but lacks %.200q", t.Name, name+stateInfix+kind)
		}
	}
	return nil
}

// A quantState is the JSON that bitsandbytes saves with each 4-bit weight.
type quantState struct {
	shape              tensor.Shape
	block, nestedBlock int64    // the values that share a scale, and the scales that share one in turn
	nestedOffset       *float64 // nil unless the scales are quantised too
}

func readState(ctx context.Context, c *checkpoint, name, kind string) (s quantState, err error) {
	state, err := c.readJSON(ctx, name)
	if err != nil {
		return s, err
	}
	err = options{
		"quant_type": oneOf{`"` + kind + `"`}, "shape": &s.shape, "blocksize": &s.block, "dtype": anything,
		"nested_blocksize": &s.nestedBlock, "nested_offset": &s.nestedOffset, "nested_dtype": oneOf{`"float32"`},
	}.read(state)
	count, fits := s.shape.Elements()
	switch {
	case err != nil:
	case !fits || count < 1 || len(s.shape) == 0:
		err = refuse(state, "shape")
	case s.block < 1:
		err = refuse(state, "blocksize")
	case s.nestedOffset != nil && s.nestedBlock < 1:
		err = refuse(state, "nested_blocksize")
	}
	return s, err
}

func (s quantState) values(c *checkpoint, name string) *array.Array {
	count, _ := s.shape.Elements()
	blocks := groupsIn(count, s.block)
	absmax := c.shaped(name+".absmax", tensor.Shape{blocks}, scaleTypes...)
	if s.nestedOffset != nil { // the scales are quantised in turn
		outer := tensor.Shape{groupsIn(blocks, s.nestedBlock)}
		indices := c.shaped(name+".absmax", tensor.Shape{blocks}, tensor.Uint8)
		codes := values.Lookup(indices, c.need(name+".nested_quant_map", scaleTypes...), 256)
		absmax = values.Tiles{
			Codes: array.As(codes, tensor.Float32, tensor.Shape{1, blocks}), Columns: s.nestedBlock,
			Scales: c.shaped(name+".nested_absmax", outer, scaleTypes...),
			Biases: array.Constant(float32(*s.nestedOffset), outer),
		}.Values()
	}
	stored := c.need(name)
	if stored.Size != groupsIn(count, 2) {
		return stored.WithErr(fault.Malformed("its %d bytes are not the codes of the shape %v", stored.Size, s.shape))
	}
	tiles := values.Tiles{
		Codes: array.As(stored, tensor.Uint4, tensor.Shape{1, count}), Columns: s.block, Scales: absmax,
		Nibbles: values.Nibbles{Table: c.need(name+".quant_map", scaleTypes...), HighFirst: true},
	}
	return array.As(tiles.Values(), tensor.Float32, s.shape)
}
