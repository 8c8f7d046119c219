package quant

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// This file recognises codes and scales that no scheme accounts for, by their types and names alone.

// checkLeftOver fails unless each tensor that belongs to no weight can be served as it is.
func (c *checkpoint) checkLeftOver(weights []weight) error {
	rest := c.leftOver(weights)
	for _, t := range rest {
		hasValues := t.Layout == tensor.Dense || values.IsSparse(t) || values.IsQuantised(t)
		if !hasValues && t.Err() == nil {
			return fmt.Errorf("tensor %.200q: %w", t.Name, values.Of(t).Err)
		}
	}
	if c.method == "" {
		return c.checkUndeclared()
	}
	quantised := map[string]bool{} // the modules
	for _, w := range weights {
		quantised[moduleOf(w.name)] = true
	}
	scales := c.indexScales()
	for _, t := range rest {
		// Single files mix scaled weights with whole models that were only cast to float8.
		isPlainFloat8 := c.isSelfDescribed && values.IsFloat(t.DType)
		switch {
		case quantised[moduleOf(t.Name)] && rotationName().MatchString(lastName(t.Name)):
			return fault.Unsupported("%.200q shows that its weight is stored after a Hadamard rotation, "+
				"which tensorfs does not undo", t.Name)
		case isCompanion(t.Name) || scales.beside(t) != "" || looksLikeCodes(t) && !isPlainFloat8:
			return fault.Unsupported("%.200q (%s %v) looks like codes or scales, but fits no weight of that scheme",
				t.Name, t.DType, t.Shape)
		}
	}
	return nil
}

// checkUndeclared fails for codes or scales in a checkpoint that declares no scheme.
func (c *checkpoint) checkUndeclared() error {
	scales := c.indexScales()
	for t := range c.tensors {
		scale := scales.beside(t)
		switch {
		case scale == "" && !isCompanion(t.Name):
		case c.mayHaveLostConfig():
			return fault.Unsupported("%.200q belongs to a quantised weight, but no config.json beside the model "+
				"declares a scheme; give one with --config, and add --dequantize", t.Name)
		case scale != "":
			return fault.Unsupported("%.200q (%s) seems to be quantised with %.200q, by no scheme that tensorfs knows",
				t.Name, t.DType, scale)
		default:
			return fault.Unsupported("%.200q belongs to a quantised weight, of no scheme that tensorfs knows", t.Name)
		}
	}
	return nil
}

var (
	// loadersFile matches the names under which transformers and diffusers save weights beside a config.
	loadersFile = lazy.Regexp(`^((diffusion_)?pytorch_)?model[-.]|^[^.]*$`)
	// configuredName matches the names that only schemes with a config use.
	configuredName = lazy.Regexp(
		`(\.(qweight|SCB|weight_packed|qscale_weight|biases)|_scale_inv|_proj_(blocks|packed))$`)
	// ambiguousName matches those that other writers use too.
	ambiguousName = lazy.Regexp(`(weight_scale|\.scales?)$`)
)

// mayHaveLostConfig reports whether --config could help. A single file of an image model never had a config.
func (c *checkpoint) mayHaveLostConfig() bool {
	isLoaders := c.config != nil || loadersFile().MatchString(path.Base(c.Source()))
	return c.hasName(configuredName().MatchString) || isLoaders && c.hasName(ambiguousName().MatchString)
}

// isCompanion reports whether a name ends as some scheme, known or not, names its codes, scales or markers.
func isCompanion(name string) bool {
	switch lastName(name) {
	case "qweight", "qzeros", "g_idx", "SCB", "quant_map", "weight_scale", "weight_scale_inv", "weight_scale_2",
		"weight_packed", "weight_zero_point", "weight_global_scale", "weight_g_idx", "qscale_weight", "scale_weight",
		"pre_quant_scale", "comfy_quant":
		return true
	}
	return slices.ContainsFunc(expertEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// expertEndings are those of the companions of stacked experts, which are parameters and not modules.
var expertEndings = []string{
	"_proj_scale_inv", "_proj_weight_scale", "_proj_weight_scale_2", "_proj_packed", "_proj_blocks", "_proj_scales",
	"_weight.blocks",
}

// mayBeCodes is false for the types that only plain tensors have.
func mayBeCodes(t tensor.Tensor) bool {
	switch t.DType {
	case tensor.BFloat16, tensor.Float16, tensor.Float32, tensor.Float64, tensor.Int64, tensor.Bool:
		return false
	}
	return true
}

// isNarrowMatrix reports whether a tensor has the type and the rank of codes: integers of up to 32 bits,
// which may be packed, or floats of up to 8. Masks and positions, which dense models keep as integers, do not count.
func isNarrowMatrix(t *tensor.Tensor) bool {
	if len(t.Shape) < 2 || !mayBeCodes(*t) {
		return false
	}
	block, isKnown := t.DType.Block()
	isNarrow := isKnown && block.Bytes <= 4
	isSelfContained := t.Layout != tensor.Dense || values.IsQuantised(t)
	return isNarrow && !isSelfContained && !integerBuffer().MatchString(t.Name)
}

// looksLikeCodes reports whether a narrow matrix stands where a model has a weight.
func looksLikeCodes(t *tensor.Tensor) bool {
	isNamedAsWeight := strings.HasSuffix(t.Name, "weight") || strings.HasSuffix(t.Name, "_proj")
	return isNarrowMatrix(t) && (values.IsFloat(t.DType) || isNamedAsWeight)
}

var (
	integerBuffer = lazy.Regexp(`(bias|mask|_ids|_index)$`)
	scaleName     = lazy.Regexp(`(?i)scal(e|ing)|absmax|amax|zero_?point|zeros|codebook|^scb$`)
	learnedScale  = lazy.Regexp(`scale_shift|logit_scale|layer_scale|loss_scal|(up|down)scale`)
	rotationName  = lazy.Regexp(`(?i)^signs$|hadamard|rotation`)
)

func isScaleLike(name string) bool {
	last := name[len(moduleOf(name)):]
	return scaleName().MatchString(last) && !learnedScale().MatchString(last)
}

// moduleOf returns a name up to and with its last separator. JAX's names have slashes.
func moduleOf(name string) string { return name[:strings.LastIndexAny(name, "./")+1] }

// A scaleIndex holds a checkpoint's tensors that are named like scales.
type scaleIndex struct {
	all      []tensor.Tensor // of the checkpoint, sorted
	sorted   []tensor.Tensor
	byModule map[string][]string
}

// indexScales is empty if there is no narrow matrix, which spares a dense model the matching of every name.
func (c *checkpoint) indexScales() scaleIndex {
	index := scaleIndex{byModule: map[string][]string{}}
	if !c.hasNarrowMatrix() {
		return index
	}
	index.all = c.Header().Tensors
	isScale := map[string]bool{} // by a name's last part, of which a model has few
	for t := range c.tensors {
		last := t.Name[len(moduleOf(t.Name)):]
		if _, isKnown := isScale[last]; !isKnown {
			isScale[last] = isScaleLike(last)
		}
		if isScale[last] {
			index.sorted = append(index.sorted, *t)
			index.byModule[moduleOf(t.Name)] = append(index.byModule[moduleOf(t.Name)], t.Name)
		}
	}
	return index
}

func (c *checkpoint) hasNarrowMatrix() bool {
	for t := range c.tensors {
		if isNarrowMatrix(t) {
			return true
		}
	}
	return false
}

// beside returns the name of a scale of t, or "" if t is no narrow matrix or has none. A scale is in the same
// module, as weight_scale is, or its name continues t's, as weight.absmax and weight_quantizer.scale do.
func (x scaleIndex) beside(t *tensor.Tensor) string {
	if len(x.all) == 0 || !isNarrowMatrix(t) {
		return ""
	}
	for _, separator := range []string{".", "_", "/"} {
		i, _ := names.Search(x.sorted, t.Name+separator)
		if i < len(x.sorted) && strings.HasPrefix(x.sorted[i].Name, t.Name+separator) {
			return x.sorted[i].Name
		}
	}
	for _, name := range x.byModule[moduleOf(t.Name)] {
		if name != t.Name {
			return name
		}
	}
	if t.Name[len(moduleOf(t.Name)):] == "weight" && moduleOf(t.Name) != "" {
		return x.inModuleOf(t)
	}
	return ""
}

// inModuleOf finds a scale of a module's weight that is named in no usual way. A plain module has only biases beside
// its weight, so any other small tensor of wide floats counts, and so does a scale in a submodule, such as a quantiser.
func (x scaleIndex) inModuleOf(weight *tensor.Tensor) string {
	module := moduleOf(weight.Name)
	first, _ := names.Search(x.all, module)
	for i := first; i < len(x.all) && strings.HasPrefix(x.all[i].Name, module); i++ {
		other := &x.all[i]
		isSibling := moduleOf(other.Name) == module || strings.HasPrefix(other.Name, weight.Name)
		isWideFloat := values.IsFloat(other.DType) && !mayBeCodes(*other)
		mayBeScale := isSibling && isWideFloat && !strings.Contains(other.Name[len(module):], "bias")
		if isScaleLike(other.Name) || mayBeScale && isSmaller(other, weight) {
			return other.Name
		}
	}
	return ""
}

func isSmaller(a, b *tensor.Tensor) bool {
	countA, _ := a.Shape.Elements()
	countB, _ := b.Shape.Elements()
	return countA < countB
}
