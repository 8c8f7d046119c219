package model

import (
	"strings"

	"tensorfs/formats/gguf"
	"tensorfs/formats/hdf5"
	"tensorfs/formats/numpy"
	"tensorfs/formats/onnx"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/formats/zt"
	"tensorfs/internal/parse/archive"
)

// format is one row of the table of formats.
type format struct {
	name string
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
var table = []format{
	{"safetensors", []string{".safetensors"}, isSafetensors, nil, nil, alone(safetensors.Parse)},
	{"zt", []string{".zt"}, startsWith("ZTEN0001", "ZTEN1000", "\x89ZT2\r\n\x1a\n"), nil, nil, zt.Parse},
	{"gguf", []string{".gguf"}, startsWith("GGUF"), nil, nil, gguf.Parse},
	{"torch", []string{".pt", ".pth", ".bin", ".ckpt"}, isLegacyTorch, nil, hasMember("data.pkl", "extern_modules"), alone(torch.Parse)},
	{"onnx", []string{".onnx"}, nil, isONNX, nil, onnx.Parse},
	{"hdf5", []string{".keras", ".h5", ".hdf5"}, startsWith(hdf5Magic), hasHDF5UserBlock, hasMember("model.weights.h5"), alone(hdf5.Parse)},
	{"npz", []string{".npz"}, nil, nil, isNPZ, alone(numpy.Parse)},
	{"npy", []string{".npy"}, startsWith("\x93NUMPY"), nil, nil, alone(numpy.Parse)},
	{"pt2", []string{".pt2"}, nil, nil, isExported, alone(torch.Parse)},
	{"pickle", []string{".pkl", ".pickle", ".joblib"}, nil, isPickle, nil, torch.ParsePickle},
}

// isLastResort reports whether a folder's other models come first, even those in a subfolder.
func (f *format) isLastResort() bool { return f.name == "pt2" || f.name == "pickle" }

// alone adapts the parser of a format whose files name no others.
func alone(parse func(tensor.File) (*tensor.Model, error)) func(tensor.File, tensor.Folder) (*tensor.Model, error) {
	return func(file tensor.File, _ tensor.Folder) (*tensor.Model, error) { return parse(file) }
}

// parse reads a model file or a shard index, which the user or choose picked.
func (m *Model) parse(file tensor.File, chosen bool) (*tensor.Model, error) {
	if isDistributed(file.Name()) {
		return nil, m.refuseDistributed("")
	}
	if set, numbered := parseShardName(file.Name()); numbered {
		return m.parseNumbered(file, set, chosen)
	}
	head, err := readHead(file)
	if err != nil {
		return nil, err
	}
	if foreign(head) == nil && (isJSON(head) || strings.HasSuffix(file.Name(), ".json")) {
		if _, err := detect(file); err != nil {
			return m.joinShards(file)
		}
	}
	return parseFile(file, m.folder)
}

func parseFile(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	format, err := detect(file)
	if err != nil {
		return nil, err
	}
	header, err := format.parse(file, waryFolder{folder, map[tensor.File]bool{}})
	if err != nil {
		return nil, err
	}
	return header, validate(header, file)
}
