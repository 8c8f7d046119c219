package arch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/lazy"
)

// A GGUFFamily is what llama.cpp's converter does to the tensors of one class of transformers.
// It can be read in both directions. The families are listed in gguf_families.go.
type GGUFFamily struct {
	// Name is the GGUF's general.architecture.
	Name string
	// ModelType and Class are those of config.json. Aliases are further model_types with the same tensors.
	ModelType, Class string
	Aliases          []string
	// Top has the modules outside the layers, and Layer those of each layer.
	Top, Layer GGUFModules
	// LayerPrefix is what a checkpoint has before a layer's number, where a GGUF has "blk.".
	LayerPrefix string
	// Settings pair a GGUF's keys with those of config.json. Fixed are the settings that a GGUF cannot vary.
	Settings []GGUFSetting
	Fixed    []GGUFFixed
}

// GGUFModules are keyed by their stems in a GGUF: the names without "blk.N." and without ".weight" or ".bias".
// In a stem and in a module's name, "#" stands for an expert's number.
type GGUFModules map[string]GGUFModule

// A GGUFModule has a weight, and perhaps a bias.
type GGUFModule struct {
	// Name is the module's path in a checkpoint, within its layer if it has one.
	Name   string
	Change GGUFChange
	// Bias is "" if the class gives the module none, [AlwaysBiased] if it has one, and otherwise the key of
	// config.json that gives it one.
	Bias string
	// IsBare says that the stem and Name are the whole names of one parameter, and take no ending.
	IsBare bool
	// Fused names the stack of experts that transformers holds in memory, which some checkpoints store in place of
	// a matrix for each expert. That of gate and up has the rows of both, in this order.
	Fused string
}

// AlwaysBiased is the [GGUFModule.Bias] of a module that has a bias under any config.
const AlwaysBiased = "always"

// A GGUFChange is what the converter does to a module's values.
type GGUFChange uint8

// The changes.
const (
	Unchanged GGUFChange = iota
	// PairedQueries and PairedKeys reorder the rows of each head, as [Pairing] says.
	PairedQueries
	PairedKeys
	// PlusOne adds 1 to a norm's weight.
	PlusOne
	// TransposedWeight transposes the weight, and leaves the bias.
	TransposedWeight
	// StackedExperts stacks the matrices of all experts on a new first axis.
	StackedExperts
	// EvenOutputs and OddOutputs take every second output of a stack that is [experts, in, out], and make it
	// [experts, out, in]. A bias has no inputs.
	EvenOutputs
	OddOutputs
	// TiledRows and TiledColumns reorder the value heads of linear attention, as [GGUFKeys.Tiling] says.
	TiledRows
	TiledColumns
	// TiledDecay also turns x into -exp(x), and TiledConvolution drops the weight's middle axis.
	TiledDecay
	TiledConvolution
)

// GGUFNames returns the values of general.architecture that are known, in order.
func GGUFNames() (names []string) {
	for _, family := range ggufFamilies {
		names = append(names, family.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// GGUFByName returns the family of a general.architecture, or nil. Whether the model has experts
// matters only where two families share a name, as Llama and Mixtral do.
func GGUFByName(name string, hasExperts bool) (found *GGUFFamily) {
	for _, family := range ggufFamilies {
		if family.Name == name && (found == nil || family.HasExperts() == hasExperts) {
			found = family
		}
	}
	return found
}

// GGUFByModelType returns the family of a config's model_type, or nil.
func GGUFByModelType(modelType string) *GGUFFamily {
	for _, family := range ggufFamilies {
		if family.ModelType == modelType || slices.Contains(family.Aliases, modelType) {
			return family
		}
	}
	return nil
}

// GGUFModelTypes returns the model_types that have a family, in order.
func GGUFModelTypes() (types []string) {
	for _, family := range ggufFamilies {
		types = append(append(types, family.ModelType), family.Aliases...)
	}
	slices.Sort(types)
	return types
}

// HasExperts reports whether the family's layers can be mixtures of experts.
func (f *GGUFFamily) HasExperts() bool {
	_, hasRouter := f.Layer["ffn_gate_inp"]
	return hasRouter
}

// A GGUFTensor is a weight or a bias, under both of its names.
type GGUFTensor struct {
	Module GGUFModule
	// InGGUF and InCheckpoint are the whole names. For a GGUF's stack of experts, the second has a "#".
	InGGUF, InCheckpoint string
	// Layer and Expert are -1 where the name that was looked up has none.
	Layer, Expert int64
	IsBias        bool
	// Stem is the module's key in the family's table.
	Stem string
}

// WithExpert puts an expert's number in place of the "#" in a name.
func WithExpert(name string, expert int64) string {
	return strings.Replace(name, "#", strconv.FormatInt(expert, 10), 1)
}

const numberPattern = `(0|[1-9]\d{0,8})`

// ggufName has groups for the layer and the rest, which holds the stem, the expert and the ending.
var ggufName = lazy.Regexp(
	`^(?:blk\.` + numberPattern + `\.)?(([a-z_][a-z_\d]*)(?:\.` + numberPattern + `)?(?:\.(weight|bias|scale))?)$`)

// FromGGUF looks a tensor up by its name in a GGUF.
func (f *GGUFFamily) FromGGUF(name string) (t GGUFTensor, isKnown bool) {
	match := ggufName().FindStringSubmatch(name)
	if match == nil {
		return t, false
	}
	whole, stem, ending := match[2], match[3], match[5]
	layer, _ := strconv.ParseInt(cmp.Or(match[1], "-1"), 10, 64) // both have at most nine digits
	expert, _ := strconv.ParseInt(cmp.Or(match[4], "-1"), 10, 64)
	if f.modules(layer)[whole].IsBare {
		return f.tensor(layer, whole, ""), true
	}
	if expert >= 0 {
		stem += ".#"
	}
	t = f.tensor(layer, stem, "."+ending)
	if expert >= 0 {
		t.Expert = expert
		t.InGGUF = WithExpert(t.InGGUF, expert)
		t.InCheckpoint = WithExpert(t.InCheckpoint, expert)
	}
	hasEnding := ending == "weight" || ending == "bias" && t.Module.Bias != ""
	return t, t.Module.Name != "" && !t.Module.IsBare && hasEnding
}

// modules returns those of a layer or, for -1, those outside the layers.
func (f *GGUFFamily) modules(layer int64) GGUFModules {
	if layer < 0 {
		return f.Top
	}
	return f.Layer
}

// tensor puts the names together.
func (f *GGUFFamily) tensor(layer int64, stem, ending string) GGUFTensor {
	t := GGUFTensor{Module: f.modules(layer)[stem], Stem: stem, Layer: layer, Expert: -1}
	t.InGGUF = stem + ending
	t.InCheckpoint = t.Module.Name + ending
	t.IsBias = strings.HasSuffix(t.InGGUF, ".bias")
	if layer >= 0 {
		t.InGGUF = fmt.Sprint("blk.", layer, ".", t.InGGUF)
		t.InCheckpoint = f.InLayer(layer, t.InCheckpoint)
	}
	return t
}

// InLayer returns the checkpoint's name for a path within a layer.
func (f *GGUFFamily) InLayer(layer int64, path string) string {
	return fmt.Sprint(f.LayerPrefix, layer, ".", path)
}

// float32Parts are the parts of the names of the matrices that llama.cpp takes only in float32.
var float32Parts = []string{
	"_norm.weight", "ffn_gate_inp", "position_embd.", "token_types.", "ssm_conv1d", "shortconv.conv",
	"time_mix_lerp", "time_mix_first",
}

// IsGGUFVector reports whether llama.cpp needs a tensor in float32, as it does vectors, biases and routers.
func IsGGUFVector(name string, shape tensor.Shape) bool {
	isPart := func(part string) bool { return strings.Contains(name, part) }
	isListed := slices.ContainsFunc(float32Parts, isPart)
	return len(shape) < 2 || isListed || strings.HasSuffix(name, ".bias") ||
		strings.HasSuffix(name, ".ssm_a") || strings.HasSuffix(name, ".ssm_d")
}
