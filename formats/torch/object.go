package torch

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/parse/pickle"
)

// object visits a tensor, a built-in value that pickle encodes as a call, or an instance of any other class.
func (w *walker) object(o *pickle.Object) any {
	if w.seen[o] == inProgress {
		return absent{}
	}
	u := unwrap(o)
	inner := u.Object
	t, err := w.rebuild(u)
	isTensor := t.Parts != nil || err != nil
	if isTensor {
		w.add(t, err)
	} else if isArray(inner) || u.dtype != nil {
		w.add(unknownArray(inner), nil)
	}
	states := slices.Concat(u.states, contentsOf(inner))
	switch {
	case isTensor && (w.recordWrapper(u) || len(states) == 0):
		return absent{}
	case len(states) == 0:
		return w.enter(o, func() any { return w.foreign(inner) })
	}
	return w.enter(o, func() any {
		plain := map[string]any{}
		if !isTensor {
			w.foreign(inner)
		}
		for _, state := range states {
			w.state(plain, state, nil, true)
		}
		if len(plain) == 0 {
			return absent{}
		}
		return plain
	})
}

// foreign returns the metadata for an object that is not a tensor, and collects the tensors inside it.
func (w *walker) foreign(o *pickle.Object) any {
	if data, ok := byteString(o); ok {
		return w.text(data, true)
	}
	switch className(o) {
	case numpyScalar:
		if data, ok := byteString(at(o.Args, 1)); ok {
			w.spend(len(data.Value))
			return scalar(o.Args[0], data)
		}
	case numpyType:
		return descr(o)
	case "torch.jit._pickle.restore_type_tag":
		return w.visit(at(o.Args, 0))
	case "collections.OrderedDict":
		return w.mapping(func(into map[string]any) { w.orderedDict(into, o) })
	}
	if o.State == nil && o.Pairs == nil {
		switch {
		case len(o.Args) == 0 && o.Items == nil:
			return w.visit(o.Class)
		case len(o.Args) == 1 && o.Items == nil && !isObject(o.Args[0]): // a set, a size, an enum's member
			return w.visit(o.Args[0])
		case o.Items == nil:
			return w.sequence(o.Args)
		}
		w.sequence(o.Args)
		return w.sequence(o.Items)
	}
	return w.mapping(func(into map[string]any) {
		w.sequence(o.Args) // only for their tensors: a constructor's other arguments are not the object's contents
		for i := 0; i < len(o.Items) && w.err == nil; i++ {
			w.field(into, strconv.Itoa(i), o.Items[i])
		}
		w.pairs(into, o.Pairs)
		w.state(into, o.State, o.Pairs, false)
	})
}

func isObject(v pickle.Value) bool {
	_, ok := v.(*pickle.Object)
	return ok
}

func (w *walker) orderedDict(into map[string]any, o *pickle.Object) {
	dictItems, _ := pickle.Items(at(o.Args, 0)) // Python 2 passes the items to the constructor
	for i := 0; i < len(dictItems) && w.err == nil; i++ {
		pair, _ := pickle.Items(dictItems[i])
		w.field(into, keyName(at(pair, 0), i), at(pair, 1))
	}
	w.pairs(into, o.Pairs)
	w.state(into, o.State, nil, true)
}

// Pairs returns the alternating keys and values of a dict or an OrderedDict, and reports whether v is one.
func Pairs(v pickle.Value) ([]pickle.Value, bool) {
	switch v := v.(type) {
	case *pickle.Dict:
		return v.Pairs, true
	case *pickle.Object:
		return v.Pairs, pickle.Name(v.Class) == "collections.OrderedDict" && len(v.Args) == 0
	}
	return nil, false
}

// state visits an object's state. That is a dict of attributes, a pair of attributes and slots, or whatever the class's
// __getstate__ returned. If the object is itself a dict, dictItems are its keys and values.
func (w *walker) state(into map[string]any, state pickle.Value, dictItems []pickle.Value, publicOnly bool) {
	items, isSequence := pickle.Items(state)
	attributes, isDict := Pairs(at(items, 0))
	slots, hasSlots := Pairs(at(items, 1))
	if len(items) == 2 && hasSlots && (isDict || items[0] == nil) {
		w.attributes(into, attributes, dictItems, publicOnly)
		w.attributes(into, slots, dictItems, publicOnly)
	} else if attributes, isDict := Pairs(state); isDict {
		w.attributes(into, attributes, dictItems, publicOnly)
	} else if isSequence {
		for i := 0; i < len(items) && w.err == nil; i++ {
			w.field(into, strconv.Itoa(i), items[i])
		}
	} else if state != nil {
		w.field(into, "state", state)
	}
}

// attributes names a module's tensors as its state_dict does. With publicOnly, and in
// modules, plain values whose names start with "_" are PyTorch's bookkeeping and are left out.
func (w *walker) attributes(into map[string]any, pairs, dictItems []pickle.Value, publicOnly bool) {
	w.spend(valueCost * (len(pairs) + len(dictItems)) / 2)
	if w.err != nil {
		return
	}
	isModule := slices.ContainsFunc(pairs, func(v pickle.Value) bool { return pickle.Str(v) == "_modules" })
	// A dict that also offers its keys as attributes saves each value twice. Only one is kept.
	itemByName := map[string]pickle.Value{}
	for i := 0; i < len(dictItems) && len(pairs) > 0; i += 2 {
		itemByName[pickle.Str(dictItems[i])] = dictItems[i+1]
	}
	for i := 0; i < len(pairs) && w.err == nil; i += 2 {
		name, value := keyName(pairs[i], i/2), pairs[i+1]
		twin, twice := itemByName[name]
		switch {
		case twice && twin == value:
			w.spend(valueCost + len(name))
		case isModule && (name == "_parameters" || name == "_buffers" || name == "_modules"):
			members, _ := w.visit(value).(map[string]any)
			maps.Copy(into, members)
		case (publicOnly || isModule) && strings.HasPrefix(name, "_"):
			w.child(name, value)
		default:
			w.field(into, name, value)
		}
	}
}
