package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/limit"
	"tensorfs/internal/source"
)

// A sidecar is the JSON beside a .bin, as a mount wrote it or a user left it.
type sidecar struct {
	Name       *string
	DType      *string
	Shape      []int64
	Layout     string
	NBytes     *int64
	Block      any
	Error      string
	Attributes map[string]any
	Parts      map[string]sidecar
}

// textOf decodes a text file. Windows tools save with a byte order mark, and some as UTF-16.
func textOf(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// readJSON does not keep the file open, as a tree has one for each tensor.
func readJSON(path string, into any) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close()
	decoder := json.NewDecoder(textOf(io.LimitReader(file, limit.HeaderBytes.Max)))
	decoder.UseNumber()
	err = decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fault.Malformed("%q cannot hold a JSON %s", strings.ToLower(cmp.Or(wrong.Field, "the file")), wrong.Value)
	} else if err != nil {
		return fault.Malformed("its JSON is not valid: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fault.Malformed("text follows its JSON")
	}
	return nil
}

// isSidecar tells a sidecar from other JSON, such as config.json, which may have a "dtype" too.
func isSidecar(path string) (bool, error) {
	var value any
	err := readJSON(path, &value)
	keys, _ := value.(map[string]any)
	return keys["shape"] != nil && (keys["dtype"] != nil || keys["parts"] != nil), err
}

func readSidecar(path string) (s sidecar, err error) {
	if err := readJSON(path, &s); err != nil {
		return s, err
	}
	s.Layout = cmp.Or(s.Layout, tensor.Dense)
	switch {
	case s.DType == nil || s.Shape == nil:
		return s, fault.Malformed(`a sidecar needs a "dtype" and a "shape"`)
	case (s.Layout == tensor.Dense) != (s.Parts == nil):
		return s, wrongLayout(s.Layout)
	}
	typeNumbers(s.Attributes)
	return s, nil
}

func (s *sidecar) dtype() tensor.DType {
	// Some GGUF files have q8_1 blocks of another size. A mount shows that type without a "block".
	if size, _ := tensor.DType("q8_1").Size(s.Shape); *s.DType == "q8_1" && s.Block == nil && s.NBytes != nil && *s.NBytes != size {
		return tensor.Unknown(*s.DType)
	}
	if dtype, err := tensor.ParseDType(*s.DType); err == nil {
		return dtype
	}
	return tensor.Unknown(*s.DType)
}

var errDataBesideParts = fault.Malformed(`its sidecar has "parts", so it has no .bin of its own`)

func wrongLayout(layout string) error {
	return fault.Malformed(`its layout is %q, but every layout other than dense has "parts", and dense has none`, layout)
}

func missingPart(stem, name string) error {
	return fault.Malformed("its part %q has no sidecar and .bin in %q", name, stem+"/")
}

// about makes an error name a file of the folder.
func about(folder *source.Folder, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", folder.Path(name), err)
}

// sizeOf goes by dtype and shape where it can: who edits those seldom mends "nbytes".
func sizeOf(dtype tensor.DType, shape tensor.Shape, nbytes *int64) (int64, error) {
	if _, known := dtype.Block(); known {
		if size, fits := dtype.Size(shape); fits {
			return size, nil
		}
		return 0, fault.Malformed("the shape %v is negative or overflows", shape)
	}
	if nbytes == nil {
		return 0, fault.Unsupported(`the dtype %q is unknown; use a name such as float32, or give "nbytes"`, dtype)
	}
	return *nbytes, nil
}

// openData opens the .bin at stem, which must have the size of part.
func openData(folder *source.Folder, stem string, part *tensor.Part) (source.File, error) {
	file, err := folder.File(stem + ".bin")
	if err == nil && file.Size() != part.Size {
		err = fault.Malformed("it has %d bytes, but its sidecar says %d (%q %v)", file.Size(), part.Size, part.DType, part.Shape)
	}
	return file, about(folder, stem+".bin", err)
}

func readMetadata(folder *source.Folder) (map[string]any, error) {
	metadata := map[string]any{}
	err := readJSON(folder.Path(treeMetadata), &metadata)
	typeNumbers(metadata)
	return metadata, about(folder, treeMetadata, err)
}

// typeNumbers gives numbers, in place, the types that the format parsers give them.
func typeNumbers(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key := range value {
			value[key] = typeNumbers(value[key])
		}
	case []any:
		for i := range value {
			value[i] = typeNumbers(value[i])
		}
	case json.Number:
		if strings.ContainsAny(value.String(), ".eE") {
			if f, err := value.Float64(); err == nil {
				return f
			}
		} else if n, ok := new(big.Int).SetString(value.String(), 10); ok {
			return narrowest(n)
		}
	}
	return value
}

func narrowest(n *big.Int) any {
	switch {
	case n.IsUint64():
		return n.Uint64()
	case n.IsInt64():
		return n.Int64()
	}
	return n
}
