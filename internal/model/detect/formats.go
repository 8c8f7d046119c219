// Package detect tells a file's format, and has that format's package parse it.
// A new format is one package and one row of the table in this file.
//
// Content decides what a file is; names only pick among the files of a folder. For a file
// that is no model, the error says what it is instead. A failed read is never taken for a fault of the file.
package detect

import (
	"strings"

	"tensorfs/formats/flax"
	"tensorfs/formats/gguf"
	"tensorfs/formats/hdf5"
	"tensorfs/formats/numpy"
	"tensorfs/formats/onnx"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/formats/zt"
	"tensorfs/internal/model"
	"tensorfs/internal/parse/archive"
)

// Format is one row of the table of formats.
type Format struct {
	Name string
	// LastResort says that a folder's other models come first, even those in a subfolder.
	LastResort bool
	// IsForLoaders says that transformers and diffusers keep weights in this format.
	IsForLoaders bool
	// suffixes pick files from a folder. What a file is, its content decides.
	suffixes []string
	// signed knows the format's start. resembles, for a format that need not
	// have one, is tried only on files that no format has claimed.
	signed, resembles func(head []byte, file tensor.File) bool
	// zipped tells the format by the members of a zip archive, if it can be one.
	zipped func([]*archive.Member) bool
	parse  func(tensor.File, tensor.Folder) (*tensor.Model, error)
}

// table lists the formats in the order in which a folder's files are preferred.
var table = []Format{
	{Name: "safetensors", IsForLoaders: true, suffixes: []string{".safetensors"}, signed: isSafetensors, parse: alone(safetensors.Parse)},
	{Name: "zt", suffixes: []string{".zt"}, signed: startsWith("ZTEN0001", "ZTEN1000", "\x89ZT2\r\n\x1a\n"), parse: zt.Parse},
	{Name: "gguf", suffixes: []string{".gguf"}, signed: startsWith("GGUF"), parse: gguf.Parse},
	{Name: "torch", IsForLoaders: true, suffixes: []string{".pt", ".pth", ".bin", ".ckpt"}, signed: isLegacyTorch, zipped: hasMember("data.pkl", "extern_modules"), parse: alone(torch.Parse)},
	{Name: "onnx", suffixes: []string{".onnx"}, resembles: isONNX, parse: onnx.Parse},
	{Name: "hdf5", suffixes: []string{".keras", ".h5", ".hdf5"}, signed: startsWith(hdf5Magic), resembles: hasHDF5UserBlock, zipped: hasMember("model.weights.h5"), parse: alone(hdf5.Parse)},
	{Name: "npz", suffixes: []string{".npz"}, zipped: isNPZ, parse: alone(numpy.Parse)},
	{Name: "npy", suffixes: []string{".npy"}, signed: startsWith("\x93NUMPY"), parse: alone(numpy.Parse)},
	{Name: "pt2", suffixes: []string{".pt2"}, zipped: hasMember("archive_format", "serialized_exported_program.json"), parse: alone(torch.Parse), LastResort: true},
	{Name: "pickle", suffixes: []string{".pkl", ".pickle", ".joblib"}, resembles: isPickle, parse: torch.ParsePickle, LastResort: true},
	{Name: "flax", suffixes: []string{".msgpack", ".flax"}, resembles: flax.Resembles, parse: alone(flax.Parse), LastResort: true},
}

// alone adapts the parser of a format whose files name no others.
func alone(parse func(tensor.File) (*tensor.Model, error)) func(tensor.File, tensor.Folder) (*tensor.Model, error) {
	return func(file tensor.File, _ tensor.Folder) (*tensor.Model, error) { return parse(file) }
}

// Parse reads and validates the header of a model file. Its errors leave the naming of that file to the caller.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	format, err := ByContent(file)
	if err != nil {
		return nil, err
	}
	header, err := format.parse(file, standInFilter{folder, map[tensor.File]bool{}})
	if err != nil {
		return nil, err
	}
	return header, model.Validate(header, file)
}

// Known lists the formats for a message.
func Known() string {
	known := make([]string, len(table))
	for i := range table {
		known[i] = table[i].Name
	}
	return strings.Join(known, ", ")
}
