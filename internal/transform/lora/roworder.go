package lora

import (
	"cmp"
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// A rowOrder is how transformers reorders a stored tensor's rows on loading: within each group, the even rows come
// first and then the odd ones. A change to that tensor is made in the loaded order, and the result is put back.
type rowOrder struct {
	groupRows int64
	rows      int64 // how many are reordered; any others stay
}

// recordRowOrder notes the order of a stored tensor that is about to be changed, if it has one.
func (g *merger) recordRowOrder(source origin) error {
	how := source.Deinterleave
	if how == nil {
		return nil
	}
	t := source.tensor
	rows := rowsOf(t)
	order := rowOrder{groupRows: rows, rows: rowCount(t.Shape)}
	if how.ByHead {
		var heads int64
		_ = cmp.Or(g.config.Object(how.ConfigKey), g.config).Get("num_attention_heads", &heads) // checked below
		partRows := rows / int64(len(source.Names))
		if heads <= 0 || partRows%heads != 0 {
			return fault.Unsupported("transformers reorders the rows of each head of %.200q, and config.json gives "+
				"no num_attention_heads that fits", t.Name)
		}
		order = rowOrder{groupRows: partRows / heads, rows: partRows * int64(how.Parts)}
	}
	if order.groupRows == 0 || order.groupRows%2 != 0 || len(t.Shape) > 3 {
		return fault.Unsupported("transformers takes the rows of %.200q in pairs, and it is %v", t.Name, t.Shape)
	}
	g.rowOrders[t.Name] = order
	return nil
}

// rowCount returns the rows of a matrix or of a stack of them, or the elements of a vector.
func rowCount(shape tensor.Shape) int64 {
	return elementsOf(shape[:min(max(len(shape)-1, 1), len(shape))])
}

func (o rowOrder) toLoaded(w *array.Array) *array.Array {
	half := o.groupRows / 2
	return o.permute("deinterleave", w, func(i int64) int64 { return i%half*2 + i/half })
}

func (o rowOrder) toStored(w *array.Array) *array.Array {
	half := o.groupRows / 2
	return o.permute("interleave", w, func(i int64) int64 { return i%2*half + i/2 })
}

// permute gives row i of each group the row from(i) of that group. The zero rowOrder changes nothing.
func (o rowOrder) permute(op string, w *array.Array, from func(int64) int64) *array.Array {
	if o.rows == 0 || w.Err != nil {
		return w
	}
	permuted := array.PermuteRows(fmt.Sprint(op, o), asMatrix(w, rowCount(w.Shape)), func(row int64) int64 {
		if row >= o.rows {
			return row
		}
		return row - row%o.groupRows + from(row%o.groupRows)
	})
	return reshaped(permuted, w.Shape...)
}
