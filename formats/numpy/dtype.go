package numpy

import (
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/npy"
)

var (
	errObjects = fault.Unsupported("the array holds pickled Python objects, which are never loaded; " +
		"save the arrays of numbers within them with np.savez")
	errDescr = fault.Malformed("its descr is neither a type nor a list of fields")
	errWide  = fault.Malformed("its records are wider than NumPy allows")
)

// parseDescr returns a type, and its descr in a form that JSON can hold. A record has the void type of its width.
func parseDescr(descr any) (npy.Type, any, error) {
	switch descr := descr.(type) {
	case string:
		if element, known := npy.ParseType(descr); known {
			return element, descr, nil
		} else if strings.HasPrefix(strings.TrimLeft(descr, "<>|="), "O") {
			return npy.Type{DType: tensor.Unknown("object")}, nil, errObjects
		}
		return npy.Type{DType: tensor.Unknown(fmt.Sprintf("%.100s", descr))}, nil,
			fault.Unsupported("the type %.100q is unknown", descr)
	case list:
		fields, width := make([]any, len(descr)), int64(0)
		for i, item := range descr {
			field, size, err := parseField(item)
			if err != nil {
				return npy.Type{}, nil, err
			}
			if size > npy.MaxWidth-width {
				return npy.Type{}, nil, errWide
			}
			fields[i], width = field, width+size
		}
		record, _ := npy.ParseType(fmt.Sprintf("|V%d", width))
		return record, fields, nil
	}
	return npy.Type{}, nil, errDescr
}

// parseField reads (name, descr) or (name, descr, shape), and returns it with its size.
// The result has no nested tuples, since JSON would turn them into lists, which mean something else in a descr.
func parseField(value any) ([]any, int64, error) {
	items, _ := value.(tuple)
	if len(items) != 2 && len(items) != 3 {
		return nil, 0, errDescr
	}
	name := items[0]
	if titled, _ := name.(tuple); len(titled) == 2 {
		name = titled[1]
	}
	if _, isText := name.(string); !isText {
		return nil, 0, errDescr
	}
	descr, shape, err := unwrap(items[1:])
	if err != nil {
		return nil, 0, err
	}
	element, descr, err := parseDescr(descr)
	if err != nil {
		return nil, 0, err
	}
	size, fits := element.Size(shape)
	if !fits {
		return nil, 0, errWide
	}
	if len(shape) == 0 {
		return []any{name, descr}, size, nil
	}
	return []any{name, descr, []int64(shape)}, size, nil
}

// unwrap reads (descr, shape), whose descr may be such a pair again, as one array.
func unwrap(pair tuple) (descr any, shape tensor.Shape, err error) {
	for descr = pair[0]; len(pair) == 2; pair, _ = descr.(tuple) {
		inner, err := parseShape(pair[1])
		if err != nil {
			return nil, nil, err
		}
		descr = pair[0]
		shape = append(shape, inner...)
	}
	return descr, shape, nil
}

func parseShape(value any) (tensor.Shape, error) {
	items, valid := value.(tuple)
	if err := limit.Rank.Check(uint64(len(items))); err != nil {
		return nil, err
	}
	shape := make(tensor.Shape, len(items))
	for i := 0; valid && i < len(items); i++ {
		shape[i], valid = items[i].(int64)
	}
	if !valid {
		return nil, fault.Malformed("its shape is no tuple of integers")
	}
	if _, fits := shape.Elements(); !fits {
		return nil, fault.Malformed("the shape %v is negative or overflows", shape)
	}
	return shape, nil
}
