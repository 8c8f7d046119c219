package zt

import (
	"errors"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

const scanBytes = 64 << 10

type opener = func(*tensor.Part) (*io.SectionReader, error)

// dataRules are the format's rules that can be checked only by reading a tensor's data.
type dataRules struct {
	// distinctCells adds what version 2 asks of sparse tensors:
	// columns rise within a CSR row, and COO has no cell twice.
	distinctCells bool
}

func (r dataRules) check(t *tensor.Tensor, open opener) error {
	if err := t.Err(); err != nil {
		return err
	}
	for i := range t.Parts {
		if err := checkElements(&t.Parts[i], open); err != nil {
			return err
		}
	}
	switch t.Layout {
	case tensor.SparseCSR:
		return r.checkCSR(t, open)
	case tensor.SparseCOO:
		return r.checkCOO(t, open)
	}
	return nil
}

func checkElements(part *tensor.Part, open opener) error {
	check := checkBools
	if elements, _ := part.Shape.Elements(); part.DType == tensor.Float4E2M1FN && elements%2 == 1 {
		check = checkSpareNibble
	} else if part.DType != tensor.Bool {
		return nil
	}
	data, err := open(part)
	if err != nil {
		return err
	}
	if err = check(data); errors.Is(err, tensor.ErrMalformed) && part.Name != "" {
		return fault.Malformed("part %.80q: %w", part.Name, err)
	}
	return err
}

func checkBools(data *io.SectionReader) error {
	buffer := make([]byte, min(scanBytes, data.Size()))
	for start := int64(0); start < data.Size(); start += scanBytes {
		piece := buffer[:min(scanBytes, data.Size()-start)]
		if _, err := io.ReadFull(io.NewSectionReader(data, start, scanBytes), piece); err != nil {
			return err
		}
		for i, value := range piece {
			if value > 1 {
				return fault.Malformed("a bool must be 0 or 1, but element %d is %d", start+int64(i), value)
			}
		}
	}
	return nil
}

func checkSpareNibble(data *io.SectionReader) error {
	var last [1]byte
	if _, err := io.ReadFull(io.NewSectionReader(data, data.Size()-1, 1), last[:]); err != nil {
		return err
	}
	if spare := last[0] >> 4; spare != 0 {
		return fault.Malformed("the spare nibble of an odd count of 4-bit floats must be 0, but in byte %d it is %d",
			data.Size()-1, spare)
	}
	return nil
}
