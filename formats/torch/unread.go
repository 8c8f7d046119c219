package torch

import (
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/lazy"
	"tensorfs/internal/parse/pickle"
)

// An array that is not read must still be listed, with an error, or it would pass for metadata.
// These patterns tell such arrays from the other objects of NumPy and PyTorch.
var (
	// The functions that pickle calls to make an array or a tensor.
	arrayMaker = lazy.Regexp(
		`^(torch|numpy)\.(.*\.)?_*(rebuild_\w+|(ma|mr)?reconstruct(_fake_tensor)?|frombuffer|load_from_bytes)$|` +
			`^dill\..*\._create_array$`)
	// PyTorch's tensor classes, and its top-level functions, such as torch.from_numpy.
	torchArray = lazy.Regexp(`^torch\.([a-z_0-9]+|(.*\.)?\w*(Tensor|Parameter|Buffer|Storage|Variable))$`)
	// Values that hold no array, or hold theirs as objects that the walk finds.
	harmless = lazy.Regexp(`^torch\.(device|dtype|layout|memory_format|qscheme|[fi]info)$|` +
		`^numpy\.(random\.|dtypes\.|(.*\.)?(dtype|scalar|[fi]info|MaskedConstant|` +
		`_ufunc_reconstruct|_DType_reconstruct|_convert_to_stringdtype_kwargs)$)`)
)

// isArray reports whether an object stands for an array or a tensor, even in a form that cannot be read.
func isArray(o *pickle.Object) bool {
	name := className(o)
	if strings.HasSuffix(name, "._reconstructor") { // copyreg's, which takes the class first
		name = nameOf(at(o.Args, 0))
	}
	if mayNameArray(name) {
		_, hasAttributes := Pairs(o.State)
		switch {
		case harmless().MatchString(name):
			return false
		case arrayMaker().MatchString(name) || torchArray().MatchString(name) ||
			strings.HasPrefix(name, "numpy.") && !hasAttributes:
			return true
		}
	}
	// Another library's wrapper has among its arguments either NumPy's or PyTorch's function, or a dtype and bytes.
	state, _ := pickle.Items(o.State)
	return wrapsArray(o.Args) || wrapsArray(state)
}

// mayNameArray is a quick filter that saves running the regular expressions on most names.
func mayNameArray(name string) bool {
	library, _, _ := strings.Cut(name, ".")
	return len(name) < 256 && (library == "torch" || library == "numpy" || library == "dill") &&
		!strings.HasPrefix(name, "torch.nn.modules.")
}

func isArrayMaker(v pickle.Value) bool {
	name := nameOf(v)
	return mayNameArray(name) && arrayMaker().MatchString(name)
}

func wrapsArray(values []pickle.Value) bool {
	values = values[:min(len(values), 8)] // shared arguments may be long
	isType := func(v pickle.Value) bool {
		o, ok := v.(*pickle.Object)
		return ok && className(o) == numpyType
	}
	isBytes := func(v pickle.Value) bool {
		s, ok := byteString(v)
		return ok && (isObject(v) || s.Kind == pickle.Bytes)
	}
	return slices.ContainsFunc(values, isArrayMaker) ||
		slices.ContainsFunc(values, isType) && slices.ContainsFunc(values, isBytes)
}

func unknownArray(o *pickle.Object) tensor.Tensor {
	const why = "it is made by %.100q in an unknown way; the tensors within are named after it"
	return dense(unreadable(tensor.Unknown("unknown"), nil, why, className(o)))
}

// addUnnamed lists the arrays among a pickle's objects that the walk did not reach.
func (w *walker) addUnnamed(objects []*pickle.Object) {
	count := 0
	for _, o := range slices.Backward(objects) { // a wrapper is made after what it wraps
		if o.Seen || w.err != nil || !isArray(o) {
			continue
		}
		t, _ := w.rebuild(unwrap(o)) // for its type and shape
		if t.Parts == nil {
			t = unknownArray(o)
		}
		w.path = append(w.path, "__unnamed__."+strconv.Itoa(count))
		w.add(dense(unreadable(t.DType, t.Shape,
			"it has no name, being a dict's key or a part of a pickled class or function")), nil)
		w.path = w.path[:len(w.path)-1]
		count++
	}
}
