package torch

import (
	"cmp"
	"fmt"
	"math/big"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
)

// A container that a pickle refers to several times is walked once for each reference, which can take exponential time.
// These limit the values that are visited again. After plainRepeats, further repeats of containers without tensors are
// left out. After tensorRepeats in containers with tensors, the file is refused.
const (
	plainRepeats  = 1 << 16
	tensorRepeats = 1 << 19
)

// Roughly what things take in memory, or in the JSON that they become.
const (
	valueCost = 32
	partCost  = 384
	axisCost  = 16
)

// absent is what the walker returns for a value that adds nothing to the metadata, such as a tensor.
type absent struct{}

// visitState is what the walker knows of a container.
type visitState uint8

const (
	unseen visitState = iota
	inProgress
	withoutTensors
	withTensors
)

// walker names the tensors in an object tree, and returns the rest as plain values.
// After its first failure it keeps that error and visits nothing.
type walker struct {
	file    tensor.File
	pickle  region // where the strings of the tree lie
	tensors []tensor.Tensor
	err     error
	// wrappers is set only by [Saved.Model].
	wrappers map[int]*pickle.Object

	path  []string
	depth int
	seen  map[pickle.Value]visitState
	// the state that the innermost container had when it was entered
	within   visitState
	visits   [withTensors + 1]int                        // the number of values visited, by the value of within
	budget   int64                                       // the bytes that remain of the memory limit
	storages map[*pickle.String]func() (*storage, error) // what storageOf found in each
}

func newWalker(file tensor.File) *walker {
	return &walker{
		file:     file,
		budget:   memoryLimit(file),
		seen:     map[pickle.Value]visitState{},
		storages: map[*pickle.String]func() (*storage, error){},
	}
}

// decodedPickle is a pickle's root value, with every object that was created while it was decoded.
type decodedPickle struct {
	root    pickle.Value
	objects []*pickle.Object
	region  region // where its strings lie
}

// walk gathers a pickle's tensors, and returns its plain values.
func (w *walker) walk(p decodedPickle) any {
	w.pickle = p.region
	plain := w.visit(p.root)
	w.addUnnamed(p.objects)
	return plain
}

// model returns the tensors that were gathered, with plain as the metadata.
func (w *walker) model(format, version string, plain any) *tensor.Model {
	metadata, isMap := plain.(map[string]any)
	if !isMap && plain != (absent{}) {
		metadata = map[string]any{w.stem(): plain}
	}
	return &tensor.Model{Format: format, Version: version, Metadata: metadata, Tensors: w.tensors}
}

// name returns the name of the value that is being visited.
func (w *walker) name() string {
	if len(w.path) == 0 {
		return w.stem()
	}
	return strings.Join(w.path, ".")
}

func (w *walker) stem() string {
	base := path.Base(w.file.Name())
	return strings.TrimSuffix(base, path.Ext(base))
}

func (w *walker) fail(err error) { w.err = cmp.Or(w.err, err) }

func (w *walker) spend(bytes int) {
	w.budget -= int64(bytes)
	if w.budget < 0 && w.err == nil {
		w.err = fault.Unsupported("its names and values unfold to over %d MiB, the limit for a file of this size",
			memoryLimit(w.file)>>20)
	}
}

func (w *walker) child(key string, v pickle.Value) any {
	w.spend(len(key))
	w.path = append(w.path, key)
	plain := w.visit(v)
	w.path = w.path[:len(w.path)-1]
	return plain
}

func (w *walker) visit(v pickle.Value) any {
	w.visits[w.within]++
	if w.visits[withTensors] > tensorRepeats && w.err == nil {
		w.err = fault.Unsupported("its containers are shared so often that they repeat over %d values", tensorRepeats)
	}
	w.spend(valueCost)
	if w.err != nil {
		return absent{}
	}
	switch v := v.(type) {
	case *pickle.String:
		return w.text(v, v.Kind == pickle.Bytes || !utf8.ValidString(v.Value) && v.Kind == pickle.Python2)
	case *pickle.Global:
		w.spend(len(v.Name))
		return v.Name
	case *big.Int:
		w.spend(v.BitLen())
	case *pickle.Tuple:
		return w.enter(v, func() any { return w.sequence(v.Items) })
	case *pickle.List:
		return w.enter(v, func() any { return w.sequence(v.Items) })
	case *pickle.Dict:
		return w.enter(v, func() any { return w.mapping(func(into map[string]any) { w.pairs(into, v.Pairs) }) })
	case *pickle.Object:
		return w.object(v)
	case *storage:
		part, err := v.whole()
		w.add(dense(part), err)
		return absent{}
	}
	return v
}

func (w *walker) text(s *pickle.String, binary bool) any {
	w.spend(len(s.Value))
	switch {
	case s.Length > pickle.MaxString:
		return fmt.Sprintf("<%d bytes left out>", s.Length)
	case binary:
		return bytesOf(s)
	}
	return s.Value
}

// enter calls inside to visit a container, unless the container contains itself or has been repeated too often.
func (w *walker) enter(container pickle.Value, inside func() any) any {
	before := w.seen[container]
	switch {
	case before == inProgress:
		return absent{}
	case before == withoutTensors && w.visits[withoutTensors] > plainRepeats:
		return "<repeat left out>"
	}
	if err := limit.Nesting.Check(uint64(w.depth + 1)); err != nil {
		w.fail(err)
		return absent{}
	}
	tensors, outer := len(w.tensors), w.within
	w.seen[container], w.within = inProgress, before
	w.depth++
	plain := inside()
	w.depth--
	w.seen[container], w.within = withoutTensors, outer
	if len(w.tensors) > tensors || before == withTensors {
		w.seen[container] = withTensors
	}
	return plain
}

// sequence visits a list's items. If any item is metadata, the others become nil, so that positions are preserved.
func (w *walker) sequence(items []pickle.Value) any {
	plain, kept := []any{}, len(items) == 0
	for i := 0; i < len(items) && w.err == nil; i++ {
		item := w.child(strconv.Itoa(i), items[i])
		if item == (absent{}) {
			item = nil
		} else {
			kept = true
		}
		plain = append(plain, item)
	}
	if !kept {
		return absent{}
	}
	return plain
}

// mapping returns the map that fill fills, or absent if fill found only tensors.
func (w *walker) mapping(fill func(into map[string]any)) any {
	plain, tensors := map[string]any{}, len(w.tensors)
	fill(plain)
	if len(plain) == 0 && len(w.tensors) > tensors {
		return absent{}
	}
	return plain
}

func (w *walker) pairs(into map[string]any, pairs []pickle.Value) {
	for i := 0; i < len(pairs) && w.err == nil; i += 2 {
		before := len(w.tensors)
		w.field(into, keyName(pairs[i], i/2), pairs[i+1])
		// keyName replaces a key that was too long to load with its position. That must not become a tensor's name.
		if key, ok := pairs[i].(*pickle.String); ok && len(w.tensors) > before {
			w.fail(limit.NameBytes.Check(uint64(key.Length)))
		}
	}
}

func (w *walker) field(into map[string]any, key string, v pickle.Value) {
	if plain := w.child(key, v); plain != (absent{}) {
		into[key] = plain
	}
}

func (w *walker) add(t tensor.Tensor, err error) {
	t.Name = w.name()
	if err != nil {
		w.fail(fmt.Errorf("tensor %.100q: %w", t.Name, err))
		return
	}
	w.spend(len(t.Name) + len(t.Parts)*(partCost+axisCost*len(t.Shape)))
	w.tensors = append(w.tensors, t)
	w.fail(limit.Tensors.Check(uint64(len(w.tensors))))
}
