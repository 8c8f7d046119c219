package pickle

import (
	"bufio"
	"io"
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Python's pickler adds to containers in batches of a thousand items, and recurses about a thousand levels deep.
// These limits leave a wide margin.
var (
	stackLimit = limit.Limit{Max: 1 << 21, Unit: "values on a pickle's stack"}
	markLimit  = limit.Limit{Max: 1 << 14, Unit: "levels of nesting in a pickle"}
)

// Roughly what things take in memory.
const (
	opcodeCost    = 4 // so that opcodes which allocate nothing are limited too
	valueCost     = 16
	containerCost = 24
	stringCost    = 48
	objectCost    = 112
)

// Options set up a [Decoder].
type Options struct {
	// Memory is about how many bytes the values of all its pickles may take.
	Memory int64
	// Persistent gives the value that stands for a persistent id. If nil, the id itself does.
	Persistent func(id Value) (Value, error)
	// Global, if set, may refuse the pickle for a name that it uses.
	Global func(name string) error
	// MemoRefs, if set, makes the decoder keep only those memo entries, and no [Decoder.Objects].
	MemoRefs *MemoRefs
	// Shrink is called when an object has received its state. It may return a compact replacement, with its size in
	// bytes. It requires MemoRefs. See [Shrunk].
	Shrink func(*Object) (small Value, bytes int64, err error)
}

// Decoder reads pickles that follow one another.
type Decoder struct {
	input
	options     Options
	spent       int64
	stack, memo []Value
	marks       []int
	objects     []*Object
	memoLength  uint64
	sparseMemo  map[uint64]Value // replaces memo if Options.MemoRefs is set
	fresh       freshObject
}

// unset fills the gaps in the memo.
type unset struct{}

// NewDecoder reads from source, which has size bytes. If it can seek, long strings are not read.
func NewDecoder(source io.Reader, size int64, options Options) *Decoder {
	return &Decoder{
		input: input{source: source, buffer: bufio.NewReaderSize(source, bufferSize), size: size}, options: options,
	}
}

// Offset returns where the last pickle ended.
func (d *Decoder) Offset() int64 { return d.pos }

// Objects returns every object made so far, in order, including those that no result contains.
func (d *Decoder) Objects() []*Object { return d.objects }

// Decode reads the next pickle.
func (d *Decoder) Decode() (Value, error) {
	if d.options.MemoRefs != nil {
		d.sparseMemo = map[uint64]Value{}
	}
	defer func() {
		d.stack, d.memo, d.marks, d.sparseMemo = nil, nil, nil, nil
		d.memoLength = 0
	}()
	for {
		d.spend(opcodeCost)
		if d.err != nil {
			return nil, d.err
		}
		opcode := d.byte()
		if opcode != opStop {
			d.execute(opcode)
		} else if result := d.pop(); d.err == nil {
			return result, nil
		}
	}
}

func (d *Decoder) spend(bytes int64) {
	d.spent += bytes
	if d.spent > d.options.Memory {
		d.fail(fault.Unsupported("its pickle needs over %d MiB of memory, the limit for a file of this size",
			d.options.Memory>>20))
	}
}

func (d *Decoder) push(v Value) {
	d.spend(valueCost)
	d.stack = append(d.stack, v)
	if int64(len(d.stack)) > stackLimit.Max {
		d.fail(stackLimit.Check(uint64(len(d.stack))))
	}
}

// floor is the height of the stack at the last mark, below which nothing can be taken.
func (d *Decoder) floor() int {
	if len(d.marks) == 0 {
		return 0
	}
	return d.marks[len(d.marks)-1]
}

// popN removes and returns the top n values. The result is valid until the next push.
func (d *Decoder) popN(n int) []Value {
	rest := len(d.stack) - n
	if rest < d.floor() {
		d.malformed("too few values on its stack")
		return make([]Value, n)
	}
	values := d.stack[rest:]
	d.stack = d.stack[:rest]
	return values
}

func (d *Decoder) pop() Value { return d.popN(1)[0] }

func (d *Decoder) top() Value {
	v := d.pop()
	d.stack = append(d.stack, v)
	return v
}

// popMarked removes and returns the values above the last mark. The result is valid until the next push.
func (d *Decoder) popMarked() []Value {
	if len(d.marks) == 0 {
		d.malformed("no mark to go back to")
		return nil
	}
	values := d.popN(len(d.stack) - d.floor())
	d.marks = d.marks[:len(d.marks)-1]
	return values
}

func (d *Decoder) put(index uint64) {
	// Picklers count up from 0 or 1, so a valid index cannot be much larger than the number of bytes read.
	if index > uint64(d.pos)+256 {
		d.malformed("an impossible memo index")
		return
	}
	if d.sparseMemo != nil {
		d.putSparse(index)
		return
	}
	for uint64(len(d.memo)) <= index && d.err == nil {
		d.spend(valueCost)
		d.memo = append(d.memo, unset{})
	}
	if d.err == nil {
		d.memo[index] = d.top()
		d.memoLength = uint64(len(d.memo))
	}
}

func (d *Decoder) get(index uint64) {
	if d.sparseMemo != nil {
		d.getSparse(index)
		return
	}
	if index >= uint64(len(d.memo)) || d.memo[index] == (unset{}) {
		d.malformed("a reference to nothing")
		return
	}
	d.push(d.memo[index])
}

func (d *Decoder) pushTuple(items []Value) { d.pushContainer(&Tuple{slices.Clone(items)}) }

func (d *Decoder) pushContainer(container Value) {
	d.spend(containerCost)
	d.push(container)
}

func (d *Decoder) pushString(s *String) {
	d.spend(stringCost + int64(len(s.Value)))
	d.push(s)
}

func (d *Decoder) pushGlobal(module, name string) {
	d.spend(stringCost + int64(len(module)+len(name)))
	global := &Global{module + "." + name}
	if d.options.Global != nil {
		d.fail(d.options.Global(global.Name))
	}
	d.push(global)
}

func (d *Decoder) pushObject(class Value, args []Value) {
	object := &Object{Class: class, Args: args}
	if d.sparseMemo == nil {
		d.objects = append(d.objects, object)
	} else if len(args) == 0 {
		d.fresh = freshObject{object: object, spent: d.spent}
	}
	d.spend(objectCost)
	d.push(object)
}

func (d *Decoder) popArgs() []Value {
	args, ok := d.pop().(*Tuple)
	if !ok {
		d.malformed("arguments that are no tuple")
		return nil
	}
	return args.Items
}

func (d *Decoder) addItems(items []Value) {
	switch target := d.top().(type) {
	case *List:
		target.Items = append(target.Items, items...)
	case *Object:
		target.Items = append(target.Items, items...)
	default:
		d.malformed("items for what is no list")
	}
}

func (d *Decoder) addPairs(pairs []Value) {
	if len(pairs)%2 != 0 {
		d.malformed("a key without a value")
	}
	switch target := d.top().(type) {
	case *Dict:
		target.Pairs = append(target.Pairs, pairs...)
	case *Object:
		target.Pairs = append(target.Pairs, pairs...)
	default:
		d.malformed("keys for what is no dict")
	}
}
