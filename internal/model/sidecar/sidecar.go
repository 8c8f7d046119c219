// Package sidecar reads the files of a mount back, as a copied tree and an overlay hold them.
// People edit these by hand, so its errors say what to correct. What any release has written stays readable.
package sidecar

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/source"
)

// The names that a mount has whatever its model, and one that Jupyter adds.
const (
	IndexName       = "__index__.json"
	MetadataName    = "__metadata__.json"
	ViewsFolder     = ".tensorfs"
	NotebookBackups = ".ipynb_checkpoints"
)

// Has reports whether a folder's listing, which is sorted, has that name.
func Has(listing []string, name string) bool {
	_, found := slices.BinarySearch(listing, name)
	return found
}

// IsMacNote reports whether a file is what macOS writes about another one on a foreign disk.
func IsMacNote(name string, files, folders []string) bool {
	return strings.HasPrefix(name, "._") && (Has(files, name[2:]) || Has(folders, name[2:]))
}

// Dotted returns the name that a path stands for in a mount with --nest.
func Dotted(stem string) string { return strings.ReplaceAll(stem, "/", ".") }

var textLimit = limit.Limit{Max: limit.HeaderBytes.Max, Unit: "bytes of JSON"}

// A Sidecar is the JSON beside a .bin, as a mount wrote it or a user left it.
type Sidecar struct {
	Name       *string
	DType      *string
	Shape      []int64
	Layout     string
	NBytes     *int64
	Block      any
	Error      string
	Attributes map[string]any
	Parts      map[string]Sidecar
}

// ReadText reads a whole file. Unlike a [source.Folder], it does not keep the file open, as a tree has a
// sidecar for each tensor. Its errors leave the naming of the file to the caller.
func ReadText(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if err := textLimit.Check(uint64(info.Size())); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, textLimit.Max))
}

// ReadJSON is [ParseJSON] for a file.
func ReadJSON(path string, into any) error {
	text, err := ReadText(path)
	if err != nil {
		return err
	}
	return ParseJSON(text, into)
}

// ParseJSON reads text as people save it, and says what is wrong with it.
func ParseJSON(text []byte, into any) error {
	// Windows tools save with a byte order mark, and some as UTF-16.
	decoder := json.NewDecoder(transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop)))
	decoder.UseNumber()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fault.Malformed("%q cannot hold a JSON %s",
			strings.ToLower(cmp.Or(wrong.Field, "the file")), wrong.Value)
	} else if err != nil {
		return fault.Malformed("its JSON is not valid: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fault.Malformed("text follows its JSON")
	}
	return nil
}

// IsAt is [IsText] for the file at a path.
func IsAt(path string) (bool, error) {
	var value any
	err := ReadJSON(path, &value)
	return hasSidecarKeys(value), err
}

// IsText tells a sidecar from other JSON, such as config.json, which may have a "dtype" too.
func IsText(text []byte) bool {
	var value any
	return ParseJSON(text, &value) == nil && hasSidecarKeys(value)
}

func hasSidecarKeys(value any) bool {
	keys, _ := value.(map[string]any)
	return keys["shape"] != nil && (keys["dtype"] != nil || keys["parts"] != nil)
}

// ParsePartial reads a sidecar that may leave out any key.
func ParsePartial(text []byte) (s Sidecar, err error) {
	err = ParseJSON(text, &s)
	typeNumbers(s.Attributes)
	return s, err
}

// Read reads a sidecar that describes a tensor or a part in full.
func Read(path string) (s Sidecar, err error) {
	text, err := ReadText(path)
	if err == nil {
		s, err = ParsePartial(text)
	}
	if err == nil {
		err = s.Complete()
	}
	return s, err
}

// Complete gives s its layout, and fails unless it describes a tensor or a part in full.
func (s *Sidecar) Complete() error {
	s.Layout = cmp.Or(s.Layout, tensor.Dense)
	switch {
	case s.DType == nil || s.Shape == nil:
		return fault.Malformed(`a sidecar needs a "dtype" and a "shape"`)
	case (s.Layout == tensor.Dense) != (s.Parts == nil):
		return WrongLayout(s.Layout)
	}
	return nil
}

// Type returns the type that DType names.
func (s *Sidecar) Type() tensor.DType {
	// Some GGUF files have q8_1 blocks of another size. A mount shows that type without a "block".
	size, _ := tensor.DType("q8_1").Size(s.Shape)
	if *s.DType == "q8_1" && s.Block == nil && s.NBytes != nil && *s.NBytes != size {
		return tensor.Unknown(*s.DType)
	}
	if dtype, err := tensor.ParseDType(*s.DType); err == nil {
		return dtype
	}
	return tensor.Unknown(*s.DType)
}

// ErrDataBesideParts is for a .bin that stands beside the sidecar of a tensor with parts.
var ErrDataBesideParts = fault.Malformed(`its sidecar has "parts", so it has no .bin of its own`)

// WrongLayout is the error for a layout that disagrees with the presence of "parts".
func WrongLayout(layout string) error {
	return fault.Malformed(`its layout is %q, but every layout other than dense has "parts", and dense has none`,
		layout)
}

// MissingPart is the error for a part that the sidecar at stem lists, and that has no files.
func MissingPart(stem, name string) error {
	return fault.Malformed("its part %q has no sidecar and .bin in %q", name, stem+"/")
}

// InFile puts the path of one of the folder's files before an error, unless that is nil.
func InFile(folder *source.Folder, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", folder.Path(name), err)
}

// SizeOf returns the size of a .bin. It goes by dtype and shape where it can,
// since people who edit those seldom update "nbytes".
func SizeOf(dtype tensor.DType, shape tensor.Shape, nbytes *int64) (int64, error) {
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

// OpenData opens the .bin at stem, which must have the size of part.
func OpenData(folder *source.Folder, stem string, part *tensor.Part) (source.File, error) {
	file, err := folder.File(stem + ".bin")
	if err == nil {
		err = CheckSize(file.Size(), part)
	}
	return file, InFile(folder, stem+".bin", err)
}

// CheckSize fails unless a .bin of that size holds part.
func CheckSize(size int64, part *tensor.Part) error {
	if size != part.Size {
		return fault.Malformed("it has %d bytes, but its sidecar says %d (%q %v)",
			size, part.Size, part.DType, part.Shape)
	}
	return nil
}

// ParseMetadata reads the text of __metadata__.json.
func ParseMetadata(text []byte) (map[string]any, error) {
	metadata := map[string]any{}
	err := ParseJSON(text, &metadata)
	typeNumbers(metadata)
	return metadata, err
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
