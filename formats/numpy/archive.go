package numpy

import (
	"compress/flate"
	"errors"
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/parse/npy"
)

const (
	suffix = ".npy"
	// Deflated headers could claim a thousand times the work that their archive's size suggests.
	headerGrowth = 16
)

func parseArchive(file tensor.File) (*tensor.Model, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	if err := limit.Tensors.Check(uint64(len(members))); err != nil {
		return nil, err
	}
	allHeaders := limit.Limit{Max: 2*headerBytes.Max + headerGrowth*file.Size(), Unit: "bytes of .npy headers in an archive of this size"}
	tensors := make([]tensor.Tensor, len(members))
	var headers int64
	hasArrays := len(members) == 0
	for i, member := range members {
		h, stored, err := locate(member)
		if err != nil && !isOwnFault(err) {
			return nil, fmt.Errorf("the member %.100q: %w", member.Name, err)
		}
		stored.Err = err
		tensors[i] = h.tensor(strings.TrimSuffix(member.Name, suffix), stored)
		hasArrays = hasArrays || h.version != "" || isNamedAsArray(member)
		headers += h.length
		if err := allHeaders.Check(uint64(headers)); err != nil {
			return nil, err
		}
	}
	if !hasArrays {
		return nil, fault.Malformed("it is a zip archive without NumPy arrays")
	}
	return &tensor.Model{Format: "npz", Tensors: tensors, Guarded: archive.Guarded(members)}, nil
}

// locate reads a member's header and finds its data. Like np.load, it takes other files as bytes.
func locate(member *archive.Member) (h header, stored tensor.Part, err error) {
	content, err := member.Open()
	if err != nil {
		return h, stored, err
	}
	h, err = readHeader(content)
	switch {
	case errors.Is(err, errNoMagic) && !isNamedAsArray(member):
		h = header{element: npy.Type{DType: tensor.Uint8, Width: 1}, shape: tensor.Shape{member.Size}, size: member.Size}
	case errors.As(err, new(flate.CorruptInputError)):
		return h, stored, fault.Corrupt("broken deflate data: %w", err)
	case err != nil:
		return h, stored, err
	}
	err = member.Place(&stored, h.length, h.size)
	return h, stored, err
}

// isNamedAsArray leaves out the attribute files that macOS adds under the names of the real ones.
func isNamedAsArray(member *archive.Member) bool {
	return strings.HasSuffix(member.Name, suffix) && !strings.HasPrefix(member.Name, "__MACOSX/")
}

// isOwnFault tells what is wrong with one member from a failure to read the archive.
func isOwnFault(err error) bool {
	return errors.Is(err, tensor.ErrMalformed) || errors.Is(err, tensor.ErrUnsupported) ||
		errors.Is(err, tensor.ErrTruncated) || errors.Is(err, tensor.ErrCorrupt)
}
