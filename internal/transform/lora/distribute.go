package lora

import (
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/transform"
)

// distribute turns the changes to loaded tensors into g.changes, which are to stored ones. A change that has no
// stored tensor keeps its name, for followTies and checkUsed.
func (g *merger) distribute(trained map[string]*change, n *naming) error {
	if err := g.distributeParameters(trained, n); err != nil {
		return err
	}
	byLoadedName := map[string]*change{}
	for name, c := range trained {
		loaded, _ := n.find(name)
		byLoadedName[loaded] = c
	}
	for _, name := range sortedKeys(trained) {
		c := trained[name]
		loaded, sources := n.find(name)
		err := g.setScale(c, trained)
		switch {
		case err != nil:
		case sources == nil:
			err = g.add(g.tables.nameInResult(name), c)
		default:
			err = g.distributeOne(c, loaded, sources, byLoadedName)
		}
		if err != nil {
			return inTensor(name, err)
		}
	}
	return nil
}

func (g *merger) setScale(c *change, trained map[string]*change) (err error) {
	factors := c
	if c.bias != nil {
		factors = trained[c.module+".weight"]
	}
	if factors.a != nil {
		c.scale, err = g.settings.scaleOf(c.module, factors.a.Shape[0])
	}
	return err
}

func (g *merger) distributeOne(c *change, loaded string, sources []origin, all map[string]*change) error {
	first := sources[0]
	if err := g.recordRowOrder(first); err != nil {
		return err
	}
	switch {
	case first.Form == arch.Renamed && len(sources) > 1:
		return fault.Unsupported("the base's %.200q and %.200q are both loaded under that name",
			first.tensor.Name, sources[1].tensor.Name)
	case first.Form == arch.Renamed:
		return g.add(first.tensor.Name, c)
	case first.Form == arch.Stacked, first.Form == arch.Joined && len(first.tensor.Shape) == 3:
		return g.replaceStack(c, sources)
	case first.Form == arch.Joined:
		return g.addToJoined(c, sources, g.addWhole)
	case first.Form == arch.Chunked, first.Form == arch.Split:
		return g.addToFused(c, loaded, first, all)
	case first.Form == oneOfStack:
		return g.addToStack(c, first)
	case first.Form == arch.Transposed && c.tokens == nil:
		return g.add(first.tensor.Name, c.transposed())
	}
	return unsupportedForm(first)
}

func unsupportedForm(source origin) error {
	return fault.Unsupported("transformers makes it from %.200q by %s, which tensorfs cannot undo; merge it with PEFT",
		source.tensor.Name, source.Form)
}

// add records the change to a whole stored tensor.
func (g *merger) add(name string, c *change) error {
	if other := g.changes[name]; other != nil {
		return fault.Misuse("%.200q is left unused: %.200q is for the same tensor", c.from[0], other.from[0])
	}
	g.changes[name] = c
	return nil
}

func (g *merger) addWhole(t *tensor.Tensor, c *change) error { return g.add(t.Name, c) }

// addPart records the change to a part of a stored tensor. Parts that overlap are refused by [merger.updateParts].
func (g *merger) addPart(t *tensor.Tensor, p part) error {
	whole := g.changes[t.Name]
	if whole == nil || whole.parts == nil {
		whole = &change{module: p.change.module, from: slices.Clone(p.change.from)}
		if err := g.add(t.Name, whole); err != nil {
			return err
		}
	}
	whole.parts = append(whole.parts, p)
	whole.from = transform.AppendMissing(whole.from, p.change.from...)
	return nil
}

// transposed returns the same change for a tensor whose last two axes are swapped.
func (c *change) transposed() *change {
	swapped := *c
	for _, field := range []**tensor.Tensor{&swapped.base, &swapped.saved} {
		if t := *field; t != nil && len(t.Shape) >= 2 {
			*field = derived(t, array.Transpose(values.Of(t)))
		}
	}
	swapped.isEmbedding = false
	swapped.layout = inOut
	if c.isEmbedding {
		swapped.layout = outIn
	}
	return &swapped
}

// rowsOf returns the length of a stored tensor's axis that is joined: the second of a stack, and else the first.
func rowsOf(t *tensor.Tensor) int64 {
	switch len(t.Shape) {
	case 0:
		return 0
	case 3:
		return t.Shape[1]
	}
	return t.Shape[0]
}

// addToJoined gives each stored tensor its rows of the change to the matrix that they are joined into.
func (g *merger) addToJoined(c *change, sources []origin, add func(*tensor.Tensor, *change) error) error {
	sources = slices.SortedFunc(slices.Values(sources), func(a, b origin) int { return cmp.Compare(a.Index, b.Index) })
	var total int64
	for i, source := range sources {
		if source.Index != i || source.Count != len(sources) {
			return fault.Misuse("transformers joins it from %d tensors, and %s has %d, such as %.200q",
				source.Count, g.model.Source(), len(sources), source.tensor.Name)
		}
		total += rowsOf(source.tensor)
	}
	var start int64
	for _, source := range sources {
		end := start + rowsOf(source.tensor)
		rows, fits := c.outputRange(start, end, total)
		if !fits {
			return g.wrongRows(c, total)
		}
		if err := add(source.tensor, rows); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func (g *merger) wrongRows(c *change, rows int64) error {
	if c.isEmbedding || c.tokens != nil {
		return fault.Unsupported("this embedding is stored in pieces; merge it with PEFT")
	}
	return fault.Misuse("it has %d rows, and the adapter's %.200q is for %d; is %s its base?",
		rows, c.from[0], c.outputs(), g.model.Source())
}

// addToFused changes the rows of a fused stored tensor that transformers cuts out under the name loaded.
func (g *merger) addToFused(c *change, loaded string, fused origin, all map[string]*change) error {
	t := fused.tensor
	if len(t.Shape) == 0 || t.Shape[0] == 0 {
		return g.wrongRows(c, 0)
	}
	position := slices.Index(fused.Names, loaded)
	size := t.Shape[0] / int64(len(fused.Names))
	start := int64(position) * size
	if fused.Form == arch.Split {
		size = c.outputs()
		before, knowsBefore := sumOfOutputs(fused.Names[:position], all)
		after, knowsAfter := sumOfOutputs(fused.Names[position+1:], all)
		switch {
		case knowsBefore && knowsAfter && before+size+after != t.Shape[0]:
			return g.wrongRows(c, t.Shape[0]-before-after)
		case knowsBefore:
			start = before
		case knowsAfter:
			start = t.Shape[0] - after - size
		default:
			return fault.Unsupported("only the model's code says where it lies in %.200q; merge it with PEFT", t.Name)
		}
	} else if t.Shape[0]%int64(len(fused.Names)) != 0 {
		return unsupportedForm(fused)
	}
	rows, fits := c.outputRange(0, size, size)
	if !fits || start < 0 || start+size > t.Shape[0] {
		return g.wrongRows(c, min(size, t.Shape[0]))
	}
	shape := append(tensor.Shape{size}, t.Shape[1:]...)
	return g.addPart(t, part{offset: start * elementsOf(t.Shape[1:]), shape: shape, change: rows})
}

// sumOfOutputs returns the rows of these tensors in all, and whether the adapter shows them by changing each.
func sumOfOutputs(names []string, all map[string]*change) (sum int64, isKnown bool) {
	for _, name := range names {
		if all[name] == nil {
			return 0, false
		}
		sum += all[name].outputs()
	}
	return sum, true
}

func elementsOf(shape tensor.Shape) int64 {
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	return count
}
