package gguf

import (
	"io"
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Forks of ggml give some type numbers to blocks of their own. Writers leave only
// padding between tensors, so the room that a tensor has is what gives them away.

// The gguf package still gives a q8_1 block the 40 bytes that it had with float32 scales.
const oldQ81Bytes = 40

const forkHint = "a fork of ggml may use this type's number for other blocks"

// room returns the bytes from a tensor's start to the next one's, or to the end of the file.
func (h *header) room(r record) (room int64, isLast bool) {
	next := sort.Search(len(h.records), func(i int) bool { return h.records[i].offset > r.offset })
	if next == len(h.records) {
		return h.file.Size() - h.start(r), true
	}
	return h.records[next].offset - r.offset, false
}

func (h *header) start(r record) int64 { return padded(h.length, h.alignment) + r.offset }

// checkAlone refuses a file in which another starts after the last tensor, with or without padding.
func (h *header) checkAlone() error {
	end := h.length
	if len(h.records) > 0 {
		last := h.records[len(h.records)-1]
		end = h.start(last) + last.size
	}
	for _, at := range []int64{end, padded(end, h.alignment)} {
		if h.file.Size()-at < leastHeader {
			break
		}
		start, err := io.ReadAll(io.NewSectionReader(h.file, at, int64(len(Magic))))
		if err != nil {
			return err
		} else if string(start) == Magic {
			return fault.Unsupported("it is several GGUF files in a row; part them with `head -c %d FILE > a.gguf` and `tail -c +%d FILE > b.gguf`", at, at+1)
		}
	}
	return nil
}

// hasOldQ81Blocks reports whether a tensor's room shows the gguf package's size of q8_1, and returns that size.
func (h *header) hasOldQ81Blocks(r record) (int64, bool) {
	if r.dtype != "q8_1" {
		return 0, false
	}
	block, _ := r.dtype.Block()
	room, _ := h.room(r)
	old := r.size / block.Bytes * oldQ81Bytes
	return old, padded(r.size, h.alignment) < room && old <= room && room <= padded(old, h.alignment)
}

// evidence is what the tensors of all parts show about one block type.
type evidence struct {
	confirmed bool    // a tensor fits its room, and has too many blocks for padding to hide another size
	misfit    *record // a tensor that does not fit its room
}

func weighBlockTypes(parts []*header) map[tensor.DType]evidence {
	types := map[tensor.DType]evidence{}
	for _, h := range parts {
		for i, r := range h.records {
			block, _ := r.dtype.Block()
			if _, old := h.hasOldQ81Blocks(r); old || block.Elements <= 1 || r.size == 0 || h.checkRecord(r) != nil {
				continue
			}
			e := types[r.dtype]
			switch room, isLast := h.room(r); {
			case room < r.size && isLast: // a cut file says nothing about the type
			case room < r.size || room > padded(r.size, h.alignment):
				e.misfit = &h.records[i]
			case r.size/block.Bytes >= h.alignment:
				e.confirmed = true
			}
			types[r.dtype] = e
		}
	}
	return types
}

// checkRoom refuses a tensor whose room, or that of another of its type, contradicts the type's size.
func (h *header) checkRoom(r record, e evidence) error {
	block, _ := r.dtype.Block()
	room, isLast := h.room(r)
	switch spare := block.Elements > 1 && room > padded(r.size, h.alignment); {
	case room < r.size && !isLast:
		return fault.Malformed("%s %v takes %d bytes, but the next tensor starts after %d; %s", r.dtype, r.shape, r.size, room, forkHint)
	case spare && (!isLast || !e.confirmed): // after a confirmed type, spare bytes were appended to the file
		return fault.Malformed("%s %v takes %d bytes, but the file gives it %d; %s", r.dtype, r.shape, r.size, room, forkHint)
	case e.misfit != nil && !e.confirmed:
		return fault.Malformed("its type, %s, does not fit the room of tensor %.100q; %s", r.dtype, e.misfit.name, forkHint)
	}
	return nil
}
