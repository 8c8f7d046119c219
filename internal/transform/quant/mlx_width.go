package quant

import (
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// The tensors of an MLX module show only the product of its bits and its group size: 8 bits in groups of 32 have the
// shapes of 4 bits in groups of 64. For a module that the config does not list, mlx-lm tells them apart by the width
// that the architecture gives the module. This file checks the general settings against what is known of that width.

var (
	// takesHiddenState matches the modules whose input is the hidden state, and the tables whose rows are.
	takesHiddenState = lazy.Regexp(`(^|\.)(gate|router(\.proj|\.layer)?|shared_expert_gate|` +
		`(q|k|v|qkv|gate|up|gate_up)_proj|q_a_proj|kv_a_proj_with_mqa|embed_tokens|lm_head)$`)
	// inLayer matches the modules of a model's layers, whose inputs are made by other modules.
	inLayer     = lazy.Regexp(`(^|\.)(layers|blocks|h)\.\d+\.`)
	hiddenSizes = []string{"hidden_size", "d_model", "n_embd", "dim", "embed_dim", "hidden_dim"}
)

// mlxWidths are the sizes that a module's input may have.
type mlxWidths struct {
	hidden map[int64]bool // of the model and of its parts
	all    map[int64]bool // every size in the config, heads times their size, and the outputs of every module
}

func (c *checkpoint) mlxWidths() mlxWidths {
	widths := mlxWidths{hidden: map[int64]bool{}, all: map[int64]bool{}}
	widths.addConfig(c.config)
	for _, key := range c.config.SubConfigs() {
		widths.addConfig(c.config.Object(key))
	}
	for _, t := range c.ending(".weight") {
		if rank := len(t.Shape); rank > 0 {
			widths.all[t.Shape[max(rank-2, 0)]] = true
		}
	}
	return widths
}

func (w mlxWidths) addConfig(section *config.Object) {
	var headCounts, headSizes []int64
	for _, key := range section.Keys() {
		var size int64
		if section.Get(key, &size) != nil || size < 1 {
			continue
		}
		switch {
		case slices.Contains(hiddenSizes, key):
			w.hidden[size] = true
			w.all[size] = true
		case strings.HasSuffix(key, "heads") || strings.HasSuffix(key, "head"):
			headCounts = append(headCounts, size)
		case strings.HasSuffix(key, "head_dim") || strings.HasSuffix(key, "head_size"):
			headSizes = append(headSizes, size)
		case strings.HasSuffix(key, "_size") || strings.HasSuffix(key, "_dim") || strings.HasSuffix(key, "_rank"):
			w.all[size] = true
		}
	}
	const maxKeys = 16 // of each kind, which bounds the products
	for _, count := range headCounts[:min(len(headCounts), maxKeys)] {
		for _, size := range headSizes[:min(len(headSizes), maxKeys)] {
			w.all[count*size] = true
		}
	}
}

// expectedWidths returns the widths that a module may have, or nil if nothing is known of them.
func (c *checkpoint) expectedWidths(module string, widths mlxWidths) map[int64]bool {
	if parent, isDown := strings.CutSuffix(module, ".down_proj"); isDown {
		if up := c.find(parent + ".up_proj.weight"); up != nil && len(up.Shape) >= 2 {
			return map[int64]bool{up.Shape[len(up.Shape)-2]: true}
		}
	}
	switch {
	case takesHiddenState().MatchString(module):
		return widths.hidden
	case inLayer().MatchString(module) && lastName(module) != "eh_proj": // which joins two hidden states
		return widths.all
	}
	return nil
}

// checkWidth refuses an unlisted module if the general mode gives it a width that the model does not have,
// and other bits with the same shapes give it one that the model has.
func (m mlxMode) checkWidth(c *checkpoint, module string, widths mlxWidths) error {
	words := c.find(module + ".weight")
	if m.codes != "" || len(words.Shape) < 2 {
		return nil
	}
	rowBits := words.Shape[len(words.Shape)-1] * 32
	expected := c.expectedWidths(module, widths)
	if expected[rowBits/m.bits] {
		return nil
	}
	for _, bits := range mlxAffineBits {
		for _, groupSize := range []int64{32, 64, 128} {
			if bits*groupSize == m.bits*m.groupSize && rowBits%bits == 0 && expected[rowBits/bits] {
				return fault.Unsupported(`the config does not list %.200q, and its general settings make it %d wide, `+
					`where the model suggests %d; if that is right, list it under "quantization" with `+
					`{"bits": %d, "group_size": %d}`, module, rowBits/m.bits, rowBits/bits, bits, groupSize)
			}
		}
	}
	return nil
}
