package arch

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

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
}

// AlwaysBiased is the [GGUFModule.Bias] of a module that has a bias under any config.
const AlwaysBiased = "always"

// A GGUFChange is what the converter does to a module's values.
type GGUFChange uint8

// The changes.
const (
	Unchanged GGUFChange = iota
	// PairedQueries and PairedKeys reorder the rows of each head, as [PairedRow] says.
	PairedQueries
	PairedKeys
	// PlusOne adds 1 to a norm's weight.
	PlusOne
	// TransposedWeight transposes the weight, and leaves the bias.
	TransposedWeight
	// StackedExperts stacks the matrices of all experts on a new first axis.
	StackedExperts
)

// PairedRow returns the row of a GGUF's q or k that holds a checkpoint's row. Rope rotates pairs of a head's rows:
// transformers keeps a pair in the head's two halves, and llama.cpp side by side.
func PairedRow(row, headSize int64) int64 {
	within, half := row%headSize, headSize/2
	return row - within + within%half*2 + within/half
}

// UnpairedRow is the inverse of [PairedRow].
func UnpairedRow(row, headSize int64) int64 {
	within, half := row%headSize, headSize/2
	return row - within + within%2*half + within/2
}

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

// HasExperts reports whether the family's layers are mixtures of experts.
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
}

// WithExpert puts an expert's number in place of the "#" in a name.
func WithExpert(name string, expert int64) string {
	return strings.Replace(name, "#", strconv.FormatInt(expert, 10), 1)
}

const numberPattern = `(0|[1-9]\d{0,8})`

var (
	// ggufName has groups for the layer, the stem, the expert and the ending.
	ggufName = lazy.Regexp(
		`^(?:blk\.` + numberPattern + `\.)?([a-z_]+)(?:\.` + numberPattern + `)?\.(weight|bias)$`)
	// layerPath has groups for the layer and the path within it.
	layerPath = lazy.Regexp(`^` + numberPattern + `\.(.+)$`)
	// expertPath has groups for the path up to an expert's number, the number and the rest.
	expertPath = lazy.Regexp(`^(.*\.experts\.)` + numberPattern + `(\..+)$`)
)

// FromGGUF looks a tensor up by its name in a GGUF.
func (f *GGUFFamily) FromGGUF(name string) (t GGUFTensor, isKnown bool) {
	match := ggufName().FindStringSubmatch(name)
	if match == nil {
		return t, false
	}
	layer, stem, expert, ending := match[1], match[2], match[3], match[4]
	if expert != "" {
		stem += ".#"
	}
	return f.tensor(layer, stem, expert, ending)
}

// ToGGUF looks a tensor up by its name in a checkpoint. An expert's matrix gives the stack that it goes into.
func (f *GGUFFamily) ToGGUF(name string) (t GGUFTensor, isKnown bool) {
	dot := strings.LastIndexByte(name, '.')
	path, ending := name[:max(dot, 0)], name[dot+1:]
	if ending != "weight" && ending != "bias" || strings.Contains(path, "#") {
		return t, false
	}
	modules, layer, expert := f.Top, "", ""
	rest, isInLayer := strings.CutPrefix(path, f.LayerPrefix)
	if match := layerPath().FindStringSubmatch(rest); isInLayer && match != nil {
		modules, layer, path = f.Layer, match[1], match[2]
	}
	if match := expertPath().FindStringSubmatch(path); match != nil {
		path, expert = match[1]+"#"+match[3], match[2]
	}
	for stem, module := range modules {
		if module.Name == path && !strings.Contains(stem, "#") { // only early GGUFs have a tensor for each expert
			return f.tensor(layer, stem, expert, ending)
		}
	}
	return t, false
}

// tensor puts the names together. layer and expert are numbers as text, or "".
func (f *GGUFFamily) tensor(layer, stem, expert, ending string) (t GGUFTensor, isKnown bool) {
	modules, inGGUF, inCheckpoint := f.Top, "", ""
	if layer != "" {
		modules, inGGUF, inCheckpoint = f.Layer, "blk."+layer+".", f.LayerPrefix+layer+"."
	}
	t.Module, isKnown = modules[stem]
	t.InGGUF = inGGUF + stem + "." + ending
	t.InCheckpoint = inCheckpoint + t.Module.Name + "." + ending
	t.IsBias = ending == "bias"
	t.Layer, _ = strconv.ParseInt(cmp.Or(layer, "-1"), 10, 64) // both have at most nine digits
	t.Expert, _ = strconv.ParseInt(cmp.Or(expert, "-1"), 10, 64)
	if t.Expert >= 0 {
		t.InGGUF = WithExpert(t.InGGUF, t.Expert)
		t.InCheckpoint = WithExpert(t.InCheckpoint, t.Expert)
	}
	return t, isKnown && (!t.IsBias || t.Module.Bias != "")
}
