package pickle

import (
	"bytes"
	"encoding/binary"
	"io"
)

// A pickler puts nearly every value in its memo, in case it comes up again. So all of a pickle stays in memory to
// its end, at some fifteen times its size. This file lets a reader of millions of small objects keep less.

// A Recall is the set of memo indexes that a pickle may refer back to.
type Recall struct{ bits []uint64 }

func (r *Recall) has(index uint64) bool {
	return index < 256 || index/64 < uint64(len(r.bits)) && r.bits[index/64]&(1<<(index%64)) != 0
}

// Recalled takes a quick pass over a pickle of protocol 1 or later, for [Options.Recalled].
// Any byte that looks like LONG_BINGET counts, which finds too many but never too few.
func Recalled(source io.Reader, size int64) (*Recall, error) {
	r, buffer := &Recall{make([]uint64, size/64+8)}, make([]byte, min(size+8, 1<<20))
	for carried := 0; ; {
		n, err := io.ReadFull(source, buffer[carried:])
		rest := buffer[:carried+n]
		for i := bytes.IndexByte(rest, 'j'); i >= 0 && i+4 < len(rest); i = bytes.IndexByte(rest, 'j') {
			rest = rest[i+1:]
			if index := binary.LittleEndian.Uint32(rest); int(index/64) < len(r.bits) {
				r.bits[index/64] |= 1 << (index % 64)
			}
		}
		if err == io.EOF || err == io.ErrUnexpectedEOF { // not errors.Is: a broken connection wraps these
			return r, nil
		} else if err != nil {
			return nil, err
		}
		carried = copy(buffer, buffer[len(buffer)-4:])
	}
}

// shrunk is the state of an object that [Options.Shrink] has replaced, for those who recall it.
type shrunk struct{ Value }

// Shrunk returns what [Options.Shrink] made of v, or else v.
func Shrunk(v Value) Value {
	if o, isObject := v.(*Object); isObject {
		if s, was := o.State.(shrunk); was {
			return s.Value
		}
	}
	return v
}

// fresh is the latest object without arguments, for as long as nothing made since can be reached but through it.
type fresh struct {
	object *Object
	spent  int64 // before it was made
}

// shrink replaces the object on top of the stack, which has just got its state.
func (d *Decoder) shrink(object *Object) {
	small, size, err := d.options.Shrink(object)
	if d.fail(err); small == nil {
		return
	}
	object.State, d.stack[len(d.stack)-1] = shrunk{small}, small
	if d.fresh.object == object {
		d.spent = d.fresh.spent
	}
	d.fresh.object = nil
	d.spend(size)
}

// putRecalled stands for put where only some of the memo is kept.
func (d *Decoder) putRecalled(index uint64) {
	d.memoLength = max(d.memoLength, index+1)
	if v := d.top(); d.options.Recalled.has(index) {
		d.spend(4 * valueCost)
		d.recalled[index], d.fresh.object = v, nil
	}
}

func (d *Decoder) getRecalled(index uint64) {
	v, known := d.recalled[index]
	if !known {
		d.malformed("a reference to nothing")
	}
	switch v.(type) {
	case *List, *Dict, *Object: // it could be made to hold what follows
		d.fresh.object = nil
	}
	d.push(v)
}
