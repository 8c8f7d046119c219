package pickle

import (
	"bytes"
	"encoding/binary"
	"io"
)

// A pickler puts nearly every value in its memo, in case it occurs again. The whole pickle therefore stays in memory
// until its end, at about fifteen times its size. This file lets a reader of millions of small objects keep less.

// MemoRefs is the set of memo indexes that a pickle may refer back to.
type MemoRefs struct{ bits []uint64 }

func (r *MemoRefs) has(index uint64) bool {
	return index < 256 || index/64 < uint64(len(r.bits)) && r.bits[index/64]&(1<<(index%64)) != 0
}

// ScanMemoRefs makes a quick pass over a pickle of protocol 1 or later, for [Options.MemoRefs]. It treats every byte
// with the value of LONG_BINGET as that opcode, so it may find too many indexes, but never too few.
func ScanMemoRefs(source io.Reader, size int64) (*MemoRefs, error) {
	r, buffer := &MemoRefs{make([]uint64, size/64+8)}, make([]byte, min(size+8, 1<<20))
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
		}
		if err != nil {
			return nil, err
		}
		carried = copy(buffer, buffer[len(buffer)-4:])
	}
}

// shrunk becomes the state of an object that [Options.Shrink] has replaced, so that references through the memo can
// find the replacement.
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

// freshObject is the latest object that was created without arguments. It is tracked only while every value created
// since then is reachable through it alone, so that replacing the object frees all their memory.
type freshObject struct {
	object *Object
	spent  int64 // Decoder.spent before the object was created
}

// shrink replaces the object on top of the stack, which has just received its state.
func (d *Decoder) shrink(object *Object) {
	small, size, err := d.options.Shrink(object)
	d.fail(err)
	if small == nil {
		return
	}
	object.State = shrunk{small}
	d.stack[len(d.stack)-1] = small
	if d.fresh.object == object {
		d.spent = d.fresh.spent
	}
	d.fresh.object = nil
	d.spend(size)
}

// putSparse is put for a decoder that keeps only part of the memo.
func (d *Decoder) putSparse(index uint64) {
	d.memoLength = max(d.memoLength, index+1)
	if v := d.top(); d.options.MemoRefs.has(index) {
		d.spend(4 * valueCost)
		d.sparseMemo[index] = v
		d.fresh.object = nil
	}
}

func (d *Decoder) getSparse(index uint64) {
	v, known := d.sparseMemo[index]
	if !known {
		d.malformed("a reference to nothing")
	}
	switch v.(type) {
	case *List, *Dict, *Object: // a mutable container could keep later values alive
		d.fresh.object = nil
	}
	d.push(v)
}
