package quant

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// A configGroup is what one of the config_groups of compressed-tensors says about its weights.
type configGroup struct {
	name string
	codeFormat
	tile
	bits                              int64
	symmetric, isGrouped, isReordered bool
}

// A codeFormat is how codes are stored. The zero value is int8 or float8, as the group's type says.
type codeFormat struct {
	ending                       string // of the codes' name
	stored                       tensor.DType
	hasExponents, hasGlobalScale bool
}

var codeFormats = map[string]codeFormat{
	"naive-quantized":      {},
	"int-quantized":        {stored: tensor.Int8},
	"float-quantized":      {stored: tensor.Float8E4M3FN},
	"mxfp8-quantized":      {stored: tensor.Float8E4M3FN, hasExponents: true},
	"pack-quantized":       {ending: "_packed", stored: tensor.Int32},
	"nvfp4-pack-quantized": {ending: "_packed", stored: tensor.Uint8, hasGlobalScale: true},
	"mxfp4-pack-quantized": {ending: "_packed", stored: tensor.Uint8, hasExponents: true},
}

// targets say which group a module belongs to.
type targets struct {
	all             []*configGroup
	byName          map[string]*configGroup
	patterns        []pattern      // in the order in which the library tries them
	byClass         []*configGroup // those whose targets are classes, such as Linear, which may be any module's
	ignored         map[string]bool
	ignoredPatterns []*regexp.Regexp
}

type pattern struct {
	*regexp.Regexp // nil if only Python can match it
	group          *configGroup
}

var className = lazy.Regexp(`^[A-Z]\w*$`)

func readTargets(settings *config.Object) (*targets, error) {
	var groups, sparsity *config.Object
	var format, version string
	var ignore []string
	err := options{
		"config_groups": &groups, "format": &format, "ignore": &ignore, "sparsity_config": &sparsity,
		"transform_config": oneOf{"{}", `{"config_groups":{}}`}, "moe_sparsity_config": oneOf{"{}"},
		"quantization_status": anything, // early versions left it at "frozen", so the types decide
		"version":             &version, "global_compression_ratio": anything, "kv_cache_scheme": anything,
		"run_compressed": anything, "provider": anything,
	}.read(settings)
	_, isKnown := codeFormats[format]
	switch {
	case err != nil:
		return nil, err
	case version != "" && !strings.HasPrefix(version, "0."):
		return nil, refuse(settings, "version")
	case !isKnown && !slices.Contains([]string{"", "dense", "fakequant", "mixed-precision"}, format):
		return nil, refuse(settings, "format")
	case len(sparsity.Keys()) > 0 && sparsity.String("format") != "dense":
		return nil, fmt.Errorf("sparsity_config: %w", refuse(sparsity, "format"))
	}
	t := &targets{byName: map[string]*configGroup{}, ignored: map[string]bool{}}
	for _, name := range groups.Keys() {
		g, names, err := readConfigGroup(groups, name, format)
		if err != nil {
			return nil, fmt.Errorf("config_groups: %.40q: %w", name, err)
		}
		if g != nil {
			t.all = append(t.all, g)
			for _, target := range names {
				t.byName[target] = g
			}
		}
	}
	for _, target := range slices.Sorted(maps.Keys(t.byName)) {
		if compiled, isPattern := compileTarget(target); isPattern {
			t.patterns = append(t.patterns, pattern{Regexp: compiled, group: t.byName[target]})
		} else if className().MatchString(target) {
			t.byClass = append(t.byClass, t.byName[target])
		}
	}
	for _, target := range ignore {
		if compiled, _ := compileTarget(target); compiled != nil {
			t.ignoredPatterns = append(t.ignoredPatterns, compiled)
		}
		t.ignored[target] = true
	}
	return t, nil
}

// compileTarget returns nil for a name, and for a pattern that only Python can compile.
func compileTarget(target string) (compiled *regexp.Regexp, isPattern bool) {
	target, isPattern = strings.CutPrefix(target, "re:")
	if isPattern {
		compiled, _ = regexp.Compile("^(?:" + target + ")")
	}
	return compiled, isPattern
}

// groupsOf returns the groups that a module with codes may belong to. A checkpoint does not say what class a module is,
// and transformers renames some as it saves them, so that no target may match.
func (t *targets) groupsOf(module string) (groups []*configGroup, err error) {
	matches := func(r *regexp.Regexp) bool { return r.MatchString(module) }
	if t.ignored[module] || slices.ContainsFunc(t.ignoredPatterns, matches) {
		return nil, fault.Malformed("%.200q holds codes, but the config says to ignore it", module)
	}
	if g := t.byName[module]; g != nil {
		return []*configGroup{g}, nil
	}
	for _, p := range t.patterns {
		if p.Regexp == nil {
			groups = append(groups, p.group)
		} else if p.MatchString(module) {
			return slices.Compact(append(groups, p.group)), nil
		}
	}
	groups = append(groups, t.byClass...)
	if len(groups) == 0 {
		groups = slices.Clone(t.all)
	}
	if len(groups) == 0 {
		return nil, fault.Malformed("%.200q holds codes, but none of the config_groups is for weights", module)
	}
	return slices.Compact(groups), nil
}

// readConfigGroup returns a group and its targets, or nil if it quantises no weights.
func readConfigGroup(groups *config.Object, name, format string) (g *configGroup, targets []string, err error) {
	var group, weights *config.Object
	if err := groups.Get(name, &group); err != nil {
		return nil, nil, err
	}
	err = options{
		"targets": &targets, "format": &format, "weights": &weights,
		"input_activations": anything, "output_activations": anything,
	}.read(group)
	if err != nil || weights == nil {
		return nil, nil, err
	}
	stored, isKnown := codeFormats[format]
	if !isKnown {
		return nil, nil, fault.Unsupported("the format %.100q is not supported for quantised weights", format)
	}
	g = &configGroup{name: name, codeFormat: stored, bits: 8, symmetric: true}
	return g, targets, g.read(weights, format)
}

func (g *configGroup) read(weights *config.Object, format string) error {
	kind, strategy, size := "int", "", int64(0)
	err := options{
		"num_bits": &g.bits, "type": &kind, "symmetric": &g.symmetric, "strategy": &strategy,
		"group_size": &size, "block_structure": anything,
		"dynamic": oneOf{"false"}, "actorder": oneOf{"false", `"weight"`, `"static"`, "true", `"group"`, `"dynamic"`},
		"observer": anything, "observer_kwargs": anything, "scale_dtype": anything, "zp_dtype": anything,
	}.read(weights)
	if err != nil {
		return err
	}
	g.isReordered = slices.Contains([]string{"true", `"group"`, `"dynamic"`}, weights.Text("actorder"))
	g.stored = cmp.Or(g.stored, map[string]tensor.DType{"int": tensor.Int8, "float": tensor.Float8E4M3FN}[kind])
	isInt := g.stored == tensor.Int8 || g.stored == tensor.Int32
	floatBits := map[tensor.DType]int64{tensor.Uint8: 4, tensor.Float8E4M3FN: 8}[g.stored]
	switch {
	case isInt && kind != "int" || !isInt && kind != "float":
		return fault.Unsupported("the type %.40q is not supported in the format %s", kind, format)
	case g.bits < 1 || g.bits > 8 || !isInt && g.bits != floatBits:
		return fault.Unsupported("a num_bits of %d is not supported in the format %s", g.bits, format)
	}
	return g.readStrategy(weights, cmp.Or(strategy, impliedStrategy(size)), size)
}

// impliedStrategy is the strategy of a group that gives only its group_size.
func impliedStrategy(groupSize int64) string {
	switch {
	case groupSize < 0:
		return "channel"
	case groupSize == 0:
		return "tensor"
	}
	return "group"
}

// readStrategy sets the tile that shares a scale.
func (g *configGroup) readStrategy(weights *config.Object, strategy string, groupSize int64) error {
	switch strategy {
	case "tensor":
	case "channel":
		g.tile = perRow
	case "group", "tensor_group":
		if groupSize < 1 {
			return refuse(weights, "group_size")
		}
		g.tile = tile{rows: 1, columns: groupSize}
		g.isGrouped = true
		g.hasGlobalScale = g.hasGlobalScale || strategy == "tensor_group"
	case "block":
		// It is [128, 128] or "128x128".
		punctuation := strings.NewReplacer("[", "", "]", "", `"`, "", "x", " ", ",", " ")
		sides := punctuation.Replace(weights.Text("block_structure"))
		if _, err := fmt.Sscanln(sides, &g.rows, &g.columns); err != nil || min(g.rows, g.columns) < 1 {
			return refuse(weights, "block_structure")
		}
	default:
		return refuse(weights, "strategy")
	}
	return nil
}
