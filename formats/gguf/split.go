package gguf

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

var partName = lazy.Regexp(`(?s)^(.*)-\d{5}-of-\d{5}([^/]*)$`)

// split is what a file says of its position in a split model.
type split struct {
	number, count int64 // number counts from 1, as names do
	tensors       int64 // of the whole model, or -1 if the file does not say
}

func (h *header) split() (split, error) {
	index, indexErr := setting(h.metadata, "split.no", 0)
	count, countErr := setting(h.metadata, "split.count", 1)
	tensors, tensorsErr := setting(h.metadata, "split.tensors.count", -1)
	return split{number: index + 1, count: count, tensors: tensors}, cmp.Or(indexErr, countErr, tensorsErr)
}

// allParts returns the headers of the model's files, in order.
func allParts(given *header, folder tensor.Folder) ([]*header, error) {
	own, err := given.split()
	if err != nil || own.count <= 1 {
		return []*header{given}, err
	}
	if own.number > own.count {
		return nil, fault.Malformed("split.no makes it part %d of only %d", own.number, own.count)
	}
	match := partName().FindStringSubmatch(given.file.Name())
	nameOf := func(number int64) string {
		return fmt.Sprintf("%s-%05d-of-%05d%s", match[1], number, own.count, match[2])
	}
	if match == nil || nameOf(own.number) != given.file.Name() {
		return nil, fault.Malformed("it is part %d of %d of a split model; put all parts in one folder, "+
			"under names that differ only in their number, this one as NAME-%05[1]d-of-%05[2]d.gguf",
			own.number, own.count)
	}
	var parts []*header
	for number := int64(1); number <= own.count; number++ {
		part := given
		if number != own.number {
			want := split{number: number, count: own.count, tensors: own.tensors}
			if part, err = openPart(folder, nameOf(number), want, given.keys != nil); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part)
	}
	if held := countTensors(parts); own.tensors >= 0 && held != own.tensors {
		return nil, fault.Malformed("its %d parts hold %d tensors, but split.tensors.count is %d",
			own.count, held, own.tensors)
	}
	return parts, nil
}

func openPart(folder tensor.Folder, name string, want split, withKeys bool) (*header, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, fmt.Errorf("part %d of %d: %w", want.number, want.count, err)
	}
	part, err := readHeader(file, withKeys)
	if err == nil {
		err = part.checkSplit(want)
	}
	if err != nil {
		return nil, fmt.Errorf("its part %q: %w", name, err)
	}
	return part, nil
}

func (h *header) checkSplit(want split) error {
	got, err := h.split()
	switch {
	case err != nil:
		return err
	case got.number != want.number || got.count != want.count:
		return fault.Malformed("it says that it is part %d of %d", got.number, got.count)
	case got.tensors != want.tensors:
		return fault.Malformed("its split.tensors.count is %d, not %d; the parts may come from different models",
			got.tensors, want.tensors)
	}
	return nil
}

// inheritAlignment settles the alignment of a part that names none. The gguf package pads
// it as it does the first part, and llama.cpp by the default; the file's size tells which.
func (h *header) inheritAlignment(first *header) error {
	if _, named := h.metadata[AlignmentKey]; named || len(h.records) == 0 || h.alignment == first.alignment {
		return nil
	}
	last, settled := h.records[len(h.records)-1], false
	smaller, larger := min(defaultAlignment, first.alignment), max(defaultAlignment, first.alignment)
	for _, alignment := range []int64{smaller, larger} {
		fits := h.file.Size() == padded(h.length, alignment)+last.offset+padded(last.size, alignment)
		// If the size fits both, the data starts at the same byte, and the offsets tell how it is padded.
		isMisaligned := func(r record) bool { return r.offset%alignment != 0 }
		if fits && (!settled || !slices.ContainsFunc(h.records, isMisaligned)) {
			h.alignment = alignment
			settled = true
		}
	}
	if settled {
		return nil
	}
	return fault.Malformed("its part %q may be cut: it names no alignment, and its size fits neither %d nor "+
		"the first part's %d",
		h.file.Name(), defaultAlignment, first.alignment)
}
