package torch

import (
	"cmp"
	"path"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/parse/pickle"
)

// Saved is an opened torch.save zip, for readers of training checkpoints, which interpret its objects themselves.
type Saved struct {
	Root pickle.Value
	// Stem is the archive's top folder, which torch.save names after the file if it is given a path.
	Stem        string
	PickleBytes int64

	file    tensor.File
	region  region
	members []*archive.Member
}

// Open reads the archive's directory and its pickle.
func Open(file tensor.File) (*Saved, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	z, err := under(members, "data.pkl")
	if err != nil {
		return nil, err
	}
	c := &checkpoint{find: z.find}
	if err := c.readByteOrder(); err != nil {
		return nil, err
	}
	data, err := c.unpickle(newWalker(file), "data")
	index := z["data.pkl"]
	return &Saved{
		Root: data.root, Stem: path.Dir(index.Name), PickleBytes: index.Size,
		file: file, region: data.region, members: members,
	}, err
}

// Walk returns the tensors within v, one of the file's values. They are named as [Parse] would name them, with name as
// the prefix. plain is the rest of v as metadata, or nil.
func (s *Saved) Walk(name string, v pickle.Value) (tensors []tensor.Tensor, plain any, err error) {
	w := newWalker(s.file)
	w.pickle = s.region
	plain = w.child(name, v)
	if plain == (absent{}) {
		plain = nil
	}
	return w.tensors, plain, w.err
}

// Model is like [Parse], but does not look inside wrapper subclasses, such as DTensor. Each becomes a tensor with
// a type, a shape and no data, and wrappers maps that tensor's index to the wrapper's class and state.
func (s *Saved) Model() (m *tensor.Model, wrappers map[int]*pickle.Object, err error) {
	w := newWalker(s.file)
	w.wrappers = map[int]*pickle.Object{}
	plain := w.walk(decodedPickle{root: s.Root, region: s.region})
	return w.model("torch", "zip", plain), w.wrappers, w.err
}

// recordWrapper records the last tensor for [Saved.Model] if it is a wrapper subclass, and reports whether it did.
func (w *walker) recordWrapper(u unwrapped) bool {
	isWanted := w.wrappers != nil && className(u.Object) == rebuildPrefix+"wrapper_subclass"
	if isWanted {
		outermostState := at(u.states, max(len(u.states)-1, 0))
		w.wrappers[len(w.tensors)-1] = &pickle.Object{Class: at(u.Args, 0), State: outermostState}
	}
	return isWanted
}

// Dense describes a value that must be a dense tensor, with its data in the file.
func (s *Saved) Dense(v pickle.Value) (tensor.Part, error) {
	if o, isObject := v.(*pickle.Object); isObject {
		w := newWalker(s.file)
		w.pickle = s.region
		if part, isDense, err := w.array(unwrap(o)); isDense {
			return part, cmp.Or(err, part.Err)
		}
	}
	return tensor.Part{}, fault.Malformed("it is no dense tensor")
}

// Guarded returns the members that have bytes and a CRC, for [tensor.Model.Guarded].
func (s *Saved) Guarded() []tensor.Part {
	isEmpty := func(m *archive.Member) bool { return m.Size == 0 }
	return archive.Guarded(slices.DeleteFunc(slices.Clone(s.members), isEmpty))
}

// DType returns the type that a global such as torch.bfloat16 names.
func DType(v pickle.Value) tensor.DType { return elementOf(v).dtype }

// Field returns the value for a key of a dict, or an attribute of an object. It is nil if there is none.
func Field(v pickle.Value, key string) pickle.Value {
	pairs, isDict := Pairs(v)
	if o, isObject := v.(*pickle.Object); isObject && !isDict {
		pairs, isDict = Pairs(o.State)
		if !isDict { // a class with slots saves a pair: its dict and its slots
			halves, _ := pickle.Items(o.State)
			return cmp.Or(dictField(at(halves, 1), key), dictField(at(halves, 0), key))
		}
	}
	return dictField(&pickle.Dict{Pairs: pairs}, key)
}

func dictField(v pickle.Value, key string) pickle.Value {
	pairs, _ := Pairs(v)
	for i := len(pairs) - 2; i >= 0; i -= 2 {
		if pickle.Str(pairs[i]) == key {
			return pairs[i+1]
		}
	}
	return nil
}
