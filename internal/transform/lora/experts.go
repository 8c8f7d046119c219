package lora

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// A parameter is a loaded tensor that target_parameters names: a stack of experts, or a plain matrix.
type parameter struct {
	name    string // within its module
	sources []origin
	shape   tensor.Shape // of the loaded tensor; a TransposedToFit one has the stored shape
	change  *change
}

// targetedParameters returns the parameters of a change's module that target_parameters names, sorted.
func (g *merger) targetedParameters(c *change, n *naming) (found []string) {
	if c.a == nil {
		return nil
	}
	for _, target := range g.settings.targetParameters {
		_, name := cutParameter(target)
		path := c.module + "." + name
		if strings.HasSuffix("."+path, "."+target) && !slices.Contains(found, name) {
			if _, sources := n.find(path); sources != nil {
				found = append(found, name)
			}
		}
	}
	slices.Sort(found)
	return found
}

// distributeParameters distributes the changes that target_parameters has made, and takes them out of trained.
func (g *merger) distributeParameters(trained map[string]*change, n *naming) error {
	for _, name := range sortedKeys(trained) {
		c := trained[name]
		if c == nil || name != c.module+".weight" {
			continue
		}
		names := g.targetedParameters(c, n)
		if names == nil {
			continue
		}
		// The adapter does not say which parameter a pair of factors is for. PEFT wraps the module once for each, in
		// the order of their registration, so the first is the innermost.
		var wrappers []*change
		for path := c.module; trained[path+".weight"] != nil; path += nestedWrapper {
			wrappers = slices.Insert(wrappers, 0, trained[path+".weight"])
			delete(trained, path+".weight")
		}
		if err := g.distributeModule(c.module, names, wrappers, trained, n); err != nil {
			return fmt.Errorf("module %.200q: %w", c.module, err)
		}
	}
	return nil
}

func (g *merger) distributeModule(module string, names []string, wrappers []*change, trained map[string]*change,
	n *naming,
) error {
	if g.settings.isDoRA || g.settings.hasBias {
		return fault.Unsupported("target_parameters names %s of it, which PEFT does not combine with use_dora or "+
			"lora_bias", quoteFirst(names))
	}
	lacksFactors := func(c *change) bool { return c.a == nil || len(c.a.Shape) != 2 || len(c.b.Shape) != 2 }
	if len(wrappers) != len(names) || slices.ContainsFunc(wrappers, lacksFactors) {
		return fault.Misuse("target_parameters names %s of it, and the adapter has %d pairs of factors there",
			quoteFirst(names), len(wrappers))
	}
	var parameters []*parameter
	for _, name := range names {
		_, sources := n.find(module + "." + name)
		shape, err := g.loadedShape(sources)
		if err != nil {
			return err
		}
		parameters = append(parameters, &parameter{name: name, sources: sources, shape: shape})
	}
	stack := g.architecture.ExpertStack(module)
	if err := assignWrappers(parameters, wrappers, stack); err != nil {
		return err
	}
	for _, p := range parameters {
		// A trainer's checkpoint has the frozen weights too.
		if whole := trained[module+"."+p.name]; whole != nil {
			p.change.base, p.change.saved = whole.base, whole.saved
			p.change.from = append(p.change.from, whole.from...)
			delete(trained, module+"."+p.name)
		}
		if err := g.distributeParameter(module, p, parameters, stack); err != nil {
			return err
		}
	}
	return nil
}

// loadedShape returns the shape of the tensor that transformers makes from these.
func (g *merger) loadedShape(sources []origin) (tensor.Shape, error) {
	first := sources[0]
	shape := slices.Clone(first.tensor.Shape)
	last := len(shape) - 1
	switch {
	case len(shape) < 2 || len(shape) > 3 || slices.Contains(shape, 0):
		return nil, fault.Unsupported("%.200q is %v, which is no matrix or stack of them", first.tensor.Name, shape)
	case first.Form == arch.Renamed, first.Form == arch.TransposedToFit:
	case first.Form == arch.Transposed:
		shape[last-1], shape[last] = shape[last], shape[last-1]
	case first.Form == arch.Joined, first.Form == arch.Stacked && len(shape) == 2:
		experts := int64(0)
		shape[last-1] = 0
		for _, source := range sources {
			experts = max(experts, int64(source.Expert)+1)
			if source.Expert == first.Expert {
				shape[last-1] += rowsOf(source.tensor)
			}
		}
		if first.Form == arch.Joined {
			break
		}
		if int64(len(sources)) != experts*int64(first.Count) {
			return nil, fault.Misuse("%s lacks some of the %d experts beside %.200q",
				g.model.Source(), experts, first.tensor.Name)
		}
		shape = append(tensor.Shape{experts}, shape...)
	default:
		return nil, unsupportedForm(first)
	}
	return shape, nil
}

// fits returns the layouts in which the parameter's matrices take a change's factors.
func (p *parameter) fits(c *change) layout { return c.fits(p.shape[len(p.shape)-2:]) }

// assignWrappers gives each parameter its factors: by the module's order if that is known, and else by their shapes.
func assignWrappers(parameters []*parameter, wrappers []*change, stack *arch.ExpertStack) error {
	isUnknown := func(p *parameter) bool { return stack == nil || !slices.Contains(stack.Parameters, p.name) }
	if len(parameters) == 1 || !slices.ContainsFunc(parameters, isUnknown) {
		slices.SortFunc(parameters, func(a, b *parameter) int {
			return cmp.Compare(slices.Index(stack.Parameters, a.name), slices.Index(stack.Parameters, b.name))
		})
		for i, p := range parameters {
			p.change = wrappers[i]
		}
		return nil
	}
	for _, c := range wrappers {
		fitting := slices.DeleteFunc(slices.Clone(parameters), func(p *parameter) bool { return p.fits(c) == 0 })
		if len(fitting) != 1 || fitting[0].change != nil {
			return fault.Unsupported("its shapes do not tell which of its parameters %.200q is for, and the order of "+
				"this model's parameters is not known; merge it with PEFT", c.from[0])
		}
		fitting[0].change = c
	}
	return nil
}

func (g *merger) distributeParameter(
	module string, p *parameter, siblings []*parameter, stack *arch.ExpertStack,
) error {
	c := p.change
	experts := int64(1)
	if len(p.shape) == 3 {
		experts = p.shape[0]
	}
	if p.fits(c) == 0 || c.a.Shape[0]%experts != 0 {
		return g.factorsMisfit(p.shape, c)
	}
	if whole := c.replacement(); whole != nil && !slices.Equal(whole.Shape, p.shape) {
		return g.misfit(p.shape, whole)
	}
	var err error
	if c.scale, err = g.settings.scaleOf(module+"."+p.name, c.a.Shape[0]/experts); err != nil {
		return err
	}
	if len(p.shape) == 2 {
		c.layout = outIn
		return g.distributeOne(c, "", p.sources, nil)
	}
	if c.layout, err = g.stackLayout(p, siblings, stack); err != nil {
		return err
	}
	isGrouped, err := g.settings.groupsByExpert(p.name)
	if err != nil && c.a.Shape[0] != experts && experts != 1 { // else both orders are the same
		return err
	}
	return g.addToExperts(c.ofEachExpert(experts, isGrouped), p.sources)
}

// stackLayout returns whether the product of an expert's factors is its loaded matrix or the transpose. Until 0.19,
// PEFT always transposed it. Now it does so only for a module that is marked as transposed.
func (g *merger) stackLayout(p *parameter, siblings []*parameter, stack *arch.ExpertStack) (layout, error) {
	if shown := p.fits(p.change); shown != outIn|inOut {
		return shown, nil
	}
	for _, other := range siblings {
		shown := other.fits(other.change)
		hasLoadedShape := other.sources[0].Form != arch.TransposedToFit
		if len(other.shape) == 3 && hasLoadedShape && (shown == outIn || shown == inOut) {
			return shown, nil
		}
	}
	var major, minor int
	_, err := fmt.Sscanf(g.settings.version, "%d.%d", &major, &minor)
	switch hasVersion := err == nil; {
	case stack != nil && stack.MarkedTransposed, hasVersion && major == 0 && minor < 19:
		return inOut, nil
	case stack != nil && hasVersion && (major > 0 || minor > 19):
		return outIn, nil
	}
	return 0, fault.Unsupported("the matrices of %.100q are square, and nothing tells which way round its factors "+
		"are, which depends on the version of PEFT and the model's code; merge it with PEFT", p.name)
}

// ofEachExpert cuts a change to a stack into plain changes to its matrices. Of E experts, number e has the rows
// e*r to (e+1)*r of A. Of B, it has every E-th column from e on, or if isGrouped, the same range as of A.
func (c *change) ofEachExpert(experts int64, isGrouped bool) []*change {
	var a, b *array.Array // as [experts, rank, in] and [experts, out, rank]
	if c.a != nil {
		rank, outputs := c.a.Shape[0]/experts, c.b.Shape[0]
		a = reshaped(values.Of(c.a), experts, rank, c.a.Shape[1])
		if isGrouped {
			b = array.PermuteRows(fmt.Sprint("by-expert ", experts), reshaped(values.Of(c.b), outputs*experts, rank),
				func(row int64) int64 { return row%outputs*experts + row/outputs })
		} else {
			b = array.Transpose(reshaped(values.Of(c.b), outputs*rank, experts))
		}
		b = reshaped(b, experts, outputs, rank)
		if c.layout == inOut {
			a, b = array.Transpose(b), array.Transpose(a)
		}
	}
	all := make([]*change, experts)
	for e := range experts {
		matrixOf := func(from *tensor.Tensor, stack *array.Array) *tensor.Tensor {
			return derived(from, reshaped(array.RowRange(stack, e, e+1), stack.Shape[1:]...))
		}
		one := &change{module: c.module, from: c.from, scale: c.scale, layout: outIn}
		if c.a != nil {
			one.a = matrixOf(c.a, a)
			one.b = matrixOf(c.b, b)
		}
		if whole := c.replacement(); whole != nil {
			one.saved = matrixOf(whole, values.Of(whole))
		}
		all[e] = one
	}
	return all
}

// replaceStack distributes a whole stack that the adapter holds, over a base that stores it in pieces.
func (g *merger) replaceStack(c *change, sources []origin) error {
	shape, err := g.loadedShape(sources)
	if err != nil {
		return err
	}
	if c.a != nil || c.replacement() == nil || len(shape) != 3 {
		return unsupportedForm(sources[0])
	}
	if !slices.Equal(c.replacement().Shape, shape) {
		return g.misfit(shape, c.replacement())
	}
	return g.addToExperts(c.ofEachExpert(shape[0], false), sources)
}

// addToExperts adds the change to each expert's loaded matrix to wherever that is stored.
func (g *merger) addToExperts(changes []*change, sources []origin) error {
	if err := g.recordRowOrder(sources[0]); err != nil {
		return err
	}
	form := sources[0].Form
	byExpert := map[int][]origin{}
	for _, source := range sources {
		byExpert[source.Expert] = append(byExpert[source.Expert], source)
	}
	for e, c := range changes {
		addToStack := func(t *tensor.Tensor, c *change) error {
			return g.addPart(t, part{offset: int64(e) * elementsOf(t.Shape[1:]), shape: t.Shape[1:], change: c})
		}
		var err error
		switch form {
		case arch.Stacked:
			err = g.addToJoined(c, byExpert[e], g.addWhole)
		case arch.Joined:
			err = g.addToJoined(c, sources, addToStack)
		case arch.Transposed:
			err = addToStack(sources[0].tensor, c.transposed())
		default:
			err = addToStack(sources[0].tensor, c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addToStack adds the change to one expert's projection, as adapters from transformers 4 have it, to a stored stack.
func (g *merger) addToStack(c *change, source origin) error {
	t := source.tensor
	if len(t.Shape) != 3 || int64(source.Expert) >= t.Shape[0] || t.Shape[1]%int64(source.Count) != 0 {
		return fault.Misuse("%.200q is %v, which holds no such expert; is %s its base?",
			t.Name, t.Shape, g.model.Source())
	}
	c.layout = outIn
	shape := tensor.Shape{t.Shape[1] / int64(source.Count), t.Shape[2]}
	offset := int64(source.Expert*source.Count+source.Index) * elementsOf(shape)
	return g.addPart(t, part{offset: offset, shape: shape, change: c})
}
