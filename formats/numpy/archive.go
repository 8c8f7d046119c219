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
	// All headers together may be this many times the archive's size. Deflate alone would allow a thousand times.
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
	allHeaders := limit.Limit{
		Max: 2*headerBytes.Max + headerGrowth*file.Size(), Unit: "bytes of .npy headers in an archive of this size",
	}
	tensors := make([]tensor.Tensor, len(members))
	var headers int64
	hasArrays := len(members) == 0
	for i, member := range members {
		h, stored, err := locate(member)
		if err != nil && !isMemberError(err) {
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

// locate reads a member's header and finds its data. Like np.load, it treats a member that is not an array as bytes.
func locate(member *archive.Member) (h header, stored tensor.Part, err error) {
	content, err := member.Open()
	if err != nil {
		return h, stored, err
	}
	h, err = readHeader(content)
	switch {
	case errors.Is(err, errNoMagic) && !isNamedAsArray(member):
		h = header{
			element: npy.Type{DType: tensor.Uint8, Width: 1}, shape: tensor.Shape{member.Size}, size: member.Size,
		}
	case errors.As(err, new(flate.CorruptInputError)):
		return h, stored, fault.Corrupt("broken deflate data: %w", err)
	case err != nil:
		return h, stored, err
	}
	err = member.SetRange(&stored, h.length, h.size)
	return h, stored, err
}

// isNamedAsArray reports whether a member ends in .npy, ignoring the attribute files of that name that macOS adds.
func isNamedAsArray(member *archive.Member) bool {
	return strings.HasSuffix(member.Name, suffix) && !strings.HasPrefix(member.Name, "__MACOSX/")
}

// isMemberError reports whether err affects only one member, as opposed to a failure to read the archive.
func isMemberError(err error) bool {
	return errors.Is(err, tensor.ErrMalformed) || errors.Is(err, tensor.ErrUnsupported) ||
		errors.Is(err, tensor.ErrTruncated) || errors.Is(err, tensor.ErrCorrupt)
}
