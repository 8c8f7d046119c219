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

// Saved is a zip that torch.save wrote, for a reader that knows what its objects mean.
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
	return &Saved{data.root, path.Dir(index.Name), index.Size, file, data.region, members}, err
}

// Walk returns the tensors in one of the file's values, named from name on as [Parse] would, and the rest as metadata, or nil.
func (s *Saved) Walk(name string, v pickle.Value) (tensors []tensor.Tensor, plain any, err error) {
	w := newWalker(s.file)
	w.pickle = s.region
	if plain = w.child(name, v); plain == (absent{}) {
		plain = nil
	}
	return w.tensors, plain, w.err
}

// Model is [Parse], except that it does not enter wrapper subclasses, such as DTensor. Each is a tensor with
// a type, a shape and no data, and wrappers has its class and state under that tensor's position.
func (s *Saved) Model() (m *tensor.Model, wrappers map[int]*pickle.Object, err error) {
	w := newWalker(s.file)
	w.wrappers = map[int]*pickle.Object{}
	plain := w.walk(pickled{root: s.Root, region: s.region})
	return w.model("torch", "zip", plain), w.wrappers, w.err
}

// setAside notes the last tensor for [Saved.Model] if it is a wrapper subclass, and reports whether it did.
func (w *walker) setAside(u unwrapped) bool {
	isWanted := w.wrappers != nil && className(u.Object) == rebuildPrefix+"wrapper_subclass"
	if isWanted {
		w.wrappers[len(w.tensors)-1] = &pickle.Object{Class: at(u.Args, 0), State: at(u.states, max(len(u.states)-1, 0))}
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
	return archive.Guarded(slices.DeleteFunc(slices.Clone(s.members), func(m *archive.Member) bool { return m.Size == 0 }))
}

// DType returns the type that a global such as torch.bfloat16 names.
func DType(v pickle.Value) tensor.DType { return elementOf(v).dtype }

// Field returns the value for a key of a dict, or an attribute of an object. It is nil if there is none.
func Field(v pickle.Value, key string) pickle.Value {
	pairs, isDict := Pairs(v)
	if o, isObject := v.(*pickle.Object); isObject && !isDict {
		if pairs, isDict = Pairs(o.State); !isDict { // a class with slots saves its dict, and then those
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
