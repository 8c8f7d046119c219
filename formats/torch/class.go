package torch

import (
	"fmt"
	"strings"

	"tensorfs/internal/parse/pickle"
)

func className(o *pickle.Object) string { return nameOf(o.Class) }

// nameOf returns the qualified name of a class or a function. NumPy 2's names are mapped to those of NumPy 1.
func nameOf(v pickle.Value) string {
	name := pickle.Name(v)
	if lookup, ok := v.(*pickle.Object); ok {
		name = dillName(lookup)
	}
	if rest, ok := strings.CutPrefix(name, "numpy._core."); ok {
		name = "numpy.core." + rest
	}
	if rest, ok := strings.CutPrefix(name, "numpy.core._multiarray_umath."); ok {
		name = "numpy.core.multiarray." + rest
	}
	return name
}

// dillName decodes the calls with which dill pickles a built-in type and, before 0.3.5, a built-in function.
func dillName(lookup *pickle.Object) string {
	switch pickle.Name(lookup.Class) {
	case "dill._dill._load_type", "dill.dill._load_type":
		return fmt.Sprintf("builtins.%.100s", pickle.Str(at(lookup.Args, 0)))
	case "dill._dill._get_attr", "dill.dill._get_attr":
		if module, ok := at(lookup.Args, 0).(*pickle.Object); ok {
			return fmt.Sprintf("%.100s.%.100s", pickle.Str(at(module.Args, 0)), pickle.Str(at(lookup.Args, 1)))
		}
	}
	return ""
}
