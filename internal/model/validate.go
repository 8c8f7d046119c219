package model

import (
	"fmt"
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Validate checks what the layers above rely on, whoever made the header. A part of the
// wrong size gets an Err. Errors name any file but main, which may be nil.
func Validate(header *tensor.Model, main tensor.File) error {
	if err := limit.Tensors.Check(uint64(len(header.Tensors))); err != nil {
		return err
	}
	var cut tensor.File // the first file found too short
	var needs int64
	for i := range header.Tensors {
		t := &header.Tensors[i]
		if err := validateTensor(t); err != nil {
			return fmt.Errorf("tensor %.100q: %w", t.Name, err)
		}
		for j := range t.Parts {
			part := &t.Parts[j]
			end := part.Offset + part.Length
			isCut := part.File != nil && end > part.File.Size()
			if isCut && (cut == nil || cut == part.File) {
				cut = part.File
				needs = max(needs, end)
			}
		}
	}
	switch cut {
	case nil:
		return nil
	case main:
		return fault.TooShort(cut.Size(), needs)
	}
	return fmt.Errorf("its file %q is %w", cut.Name(), fault.TooShort(cut.Size(), needs))
}

func validateTensor(t *tensor.Tensor) error {
	if err := limit.NameBytes.Check(uint64(len(t.Name))); err != nil {
		return err
	}
	if err := limit.Rank.Check(uint64(len(t.Shape))); err != nil {
		return err
	}
	if _, valid := t.Shape.Elements(); !valid {
		return fault.Malformed("the shape %v is negative or overflows", t.Shape)
	}
	for i := range t.Parts {
		part := &t.Parts[i]
		if part.Size < 0 || part.Offset < 0 || part.Length < 0 || part.Length > math.MaxInt64-part.Offset {
			return fault.Malformed("a size or an offset is negative or overflows")
		}
		if part.Err != nil {
			continue
		}
		// A sound part must not be written to, as a model that is in use may share it.
		if err := checkSize(part); err != nil {
			part.Err = err
		}
	}
	return nil
}

func checkSize(part *tensor.Part) error {
	has := part.Length
	if steps := len(part.Steps); steps > 0 {
		has = part.Steps[steps-1].Size()
	}
	needs := part.Size
	if _, known := part.DType.Block(); known {
		needs, _ = part.DType.Size(part.Shape)
	}
	if has != needs || has != part.Size {
		return fault.Malformed("it has %d bytes, but %s %v takes %d", has, part.DType, part.Shape, needs)
	}
	return nil
}
