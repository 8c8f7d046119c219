package lora

import (
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// A change is all that an adapter does to one tensor. Its tensors take effect in the order of the fields.
type change struct {
	module string   // the module's path as the adapter has it
	from   []string // the names of the adapter's tensors

	base      *tensor.Tensor // replaces the tensor, and those that are tied to it
	saved     *tensor.Tensor // replaces this tensor alone, as modules_to_save does
	tokens    *tensor.Tensor // replaces the rows tokenRows
	a, b      *tensor.Tensor // scale * b * a is added
	bias      *tensor.Tensor // scale * bias is added
	magnitude *tensor.Tensor // DoRA's length of each output's vector

	tokenRows   []int64
	scale       float64 // without --lora-scale
	layout      layout  // 0 if only the model can show it
	isEmbedding bool

	// parts, in place of all the above, change the matrices that a fused or stacked tensor consists of.
	parts []part
}

// A part is a change to a contiguous range of a tensor's elements, which have this shape.
type part struct {
	offset int64
	shape  tensor.Shape
	change *change
}

func (c *change) replacement() *tensor.Tensor { return cmp.Or(c.saved, c.base) }

// isPlainProduct reports whether the change adds scale * b * a, and does nothing else.
func (c *change) isPlainProduct() bool {
	return c.a != nil && c.parts == nil && cmp.Or(c.replacement(), c.tokens, c.bias, c.magnitude) == nil
}

// has reports whether the change or any of its parts passes a test.
func (c *change) has(test func(*change) bool) bool {
	return test(c) || slices.ContainsFunc(c.parts, func(p part) bool { return test(p.change) })
}

// actsOnOneModule reports whether the change leaves alone what is tied to its tensor.
func (c *change) actsOnOneModule() bool {
	return c.has(func(c *change) bool { return cmp.Or(c.saved, c.tokens, c.a, c.bias) != nil })
}

// outputs returns the number of rows that a linear layer's weight or bias must have.
func (c *change) outputs() int64 {
	t := cmp.Or(c.b, c.bias, c.replacement())
	if t == nil || len(t.Shape) == 0 {
		return 0
	}
	return t.Shape[0]
}

// outputRange returns the change to the rows from start up to end of a tensor that has total rows. It reports
// whether the change is for a tensor of that height.
func (c *change) outputRange(start, end, total int64) (*change, bool) {
	cut := *c
	for _, field := range []**tensor.Tensor{&cut.base, &cut.saved, &cut.b, &cut.bias, &cut.magnitude} {
		t := *field
		if t == nil {
			continue
		}
		if len(t.Shape) == 0 || t.Shape[0] != total {
			return nil, false
		}
		*field = derived(t, array.RowRange(values.Of(t), start, end))
	}
	cut.layout = outIn
	return &cut, c.tokens == nil && !c.isEmbedding
}

// derived returns values that were made from one of the adapter's tensors, under its name.
func derived(from *tensor.Tensor, a *array.Array) *tensor.Tensor {
	t := a.Dense(from.Name)
	return &t
}

// checkTensors refuses an adapter that is empty or cannot be read.
func checkTensors(tensors []tensor.Tensor) error {
	if len(tensors) == 0 {
		return fault.Malformed("the adapter is empty: it holds no tensors. PEFT saves that when it finds none of its " +
			"names in the model's state, as under FSDP, ZeRO-3 or torch.compile; try the trainer's own checkpoint")
	}
	for i := range tensors {
		t := &tensors[i]
		if isFactor(t.Name) && slices.Contains(t.Shape, 0) {
			return fault.Malformed("its factor %.200q is empty, %v. A run under ZeRO-3 or FSDP saves that unless it "+
				"gathers its weights; try its global_step or pytorch_model_fsdp folder", t.Name, t.Shape)
		}
		a := values.Of(t)
		if err := cmp.Or(a.Err, values.CheckScan(a)); err != nil {
			return inTensor(t.Name, err)
		}
	}
	return nil
}

// maxRank bounds the memory that padding a narrow factor takes.
const maxRank = 1 << 16

// checkFactors fails unless the factors can be multiplied. That is no matter of the base.
func (c *change) checkFactors() error {
	a, b := c.a.Shape, c.b.Shape
	switch {
	case len(a) == 1 || len(b) == 1:
		return fault.Malformed("the factors of %.200q are flat, %v and %v, as FSDP leaves one rank's share of them",
			c.module, a, b)
	case len(a) == 0 || len(b) == 0 || a[0] != b[1]:
		return fault.Malformed("the factors of %.200q, %v times %v, cannot be multiplied", c.module, b, a)
	case slices.ContainsFunc(b[2:], func(side int64) bool { return side != 1 }):
		return fault.Unsupported("the second factor of %.200q, %v, has a kernel of its own", c.module, b)
	}
	return nil
}
