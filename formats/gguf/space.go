package gguf

import (
	"io"
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Forks of ggml use some type numbers for blocks of another size. Writers leave only padding between tensors,
// so such a block shows when a tensor does not fit the space between its offset and the next.

// The gguf package still gives a q8_1 block the 40 bytes that it had with float32 scales.
const oldQ81Bytes = 40

const forkHint = "a fork of ggml may use this type's number for other blocks"

// space returns the bytes from a tensor's start to the next one's, or to the end of the file.
func (h *header) space(r record) (space int64, isLast bool) {
	next := sort.Search(len(h.records), func(i int) bool { return h.records[i].offset > r.offset })
	if next == len(h.records) {
		return h.file.Size() - h.start(r), true
	}
	return h.records[next].offset - r.offset, false
}

func (h *header) start(r record) int64 { return padded(h.length, h.alignment) + r.offset }

// checkNotJoined refuses a file in which another GGUF starts after the last tensor, with or without padding.
func (h *header) checkNotJoined() error {
	end := h.length
	if len(h.records) > 0 {
		last := h.records[len(h.records)-1]
		end = h.start(last) + last.size
	}
	for _, at := range []int64{end, padded(end, h.alignment)} {
		if h.file.Size()-at < minHeaderBytes {
			break
		}
		start, err := io.ReadAll(io.NewSectionReader(h.file, at, int64(len(Magic))))
		if err != nil {
			return err
		}
		if string(start) == Magic {
			return fault.Unsupported("it is several GGUF files in a row; part them with `head -c %d FILE > "+
				"a.gguf` and `tail -c +%d FILE > b.gguf`", at, at+1)
		}
	}
	return nil
}

// hasOldQ81Blocks reports whether a tensor's space shows the gguf package's size of q8_1, and returns that size.
func (h *header) hasOldQ81Blocks(r record) (int64, bool) {
	if r.dtype != "q8_1" {
		return 0, false
	}
	block, _ := r.dtype.Block()
	space, _ := h.space(r)
	old := r.size / block.Bytes * oldQ81Bytes
	return old, padded(r.size, h.alignment) < space && old <= space && space <= padded(old, h.alignment)
}

// evidence is what the tensors of all parts show about one block type.
type evidence struct {
	confirmed bool    // a tensor fits its space, and has too many blocks for padding to hide another size
	misfit    *record // a tensor that does not fit its space
}

func gatherEvidence(parts []*header) map[tensor.DType]evidence {
	types := map[tensor.DType]evidence{}
	for _, h := range parts {
		for i, r := range h.records {
			block, _ := r.dtype.Block()
			_, isOld := h.hasOldQ81Blocks(r)
			if isOld || block.Elements <= 1 || r.size == 0 || h.checkRecord(r) != nil {
				continue
			}
			e := types[r.dtype]
			space, isLast := h.space(r)
			switch {
			case space < r.size && isLast: // a truncated file says nothing about the type
			case space < r.size || space > padded(r.size, h.alignment):
				e.misfit = &h.records[i]
			case r.size/block.Bytes >= h.alignment:
				e.confirmed = true
			}
			types[r.dtype] = e
		}
	}
	return types
}

// checkSpace refuses a tensor whose space, or that of another of its type, contradicts the type's size.
func (h *header) checkSpace(r record, e evidence) error {
	block, _ := r.dtype.Block()
	space, isLast := h.space(r)
	hasSpare := block.Elements > 1 && space > padded(r.size, h.alignment)
	switch {
	case space < r.size && !isLast:
		return fault.Malformed("%s %v takes %d bytes, but the next tensor starts after %d; %s",
			r.dtype, r.shape, r.size, space, forkHint)
	case hasSpare && (!isLast || !e.confirmed): // after a confirmed type, spare bytes were appended to the file
		return fault.Malformed("%s %v takes %d bytes, but the file gives it %d; %s",
			r.dtype, r.shape, r.size, space, forkHint)
	case e.misfit != nil && !e.confirmed:
		return fault.Malformed("its type, %s, does not fit the room of tensor %.100q; %s",
			r.dtype, e.misfit.name, forkHint)
	}
	return nil
}
