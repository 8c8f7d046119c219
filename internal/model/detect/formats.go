package detect

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/dcp"
	"tensorfs/formats/deepspeed"
	"tensorfs/formats/flax"
	"tensorfs/formats/gguf"
	"tensorfs/formats/hdf5"
	"tensorfs/formats/numpy"
	"tensorfs/formats/onnx"
	"tensorfs/formats/orbax"
	"tensorfs/formats/ranks"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/formats/tensorflow"
	"tensorfs/formats/torch"
	"tensorfs/formats/zt"
	"tensorfs/internal/model"
	"tensorfs/internal/parse/training"
)

// A Format is one row of the table. It is either a format of files, with parse, or a Checkpoint.
type Format struct {
	// Name is what the format's package calls it in [tensor.Model]. Only pt2 and ranks differ: their models say torch.
	Name string
	// Traits are what the layers above may ask of a model in this format.
	model.Traits

	// Checkpoint, if set, recognises and reads a training checkpoint, which is a folder.
	Checkpoint *training.Kind

	// suffixes pick files from a folder. What a file is, its content decides.
	suffixes []string
	// indexSuffix ends the name of a shard index that is not named as Hugging Face's are.
	indexSuffix string
	// hasSignature knows the start of a file. resembles is for a format that need not have a signature,
	// and is tried only on files that no format has claimed.
	hasSignature, resembles func(head []byte, file tensor.File) bool
	// isArchive knows a zip archive by the names of its members.
	isArchive func(members []string) bool
	// refuse explains a file in a related format that is not read.
	refuse func(head []byte) error
	parse  func(tensor.File, tensor.Folder) (*tensor.Model, error)

	// Priority says when a file of a folder is taken for its model.
	Priority Priority
	// HoldsTrainerState says that trainers also use the format for what is no model, such as an optimizer's state.
	HoldsTrainerState bool
	// IsRarelyModel keeps the format's files out of the models of --all.
	IsRarelyModel bool
	// IsGGUF gives a model the facts in [model.GGUF].
	IsGGUF bool
	// JoinsOwnShards says that the parser, given one file of a numbered set, reads them all.
	JoinsOwnShards bool
	// HasSlashesInIndex says that a shard index has slashes where the tensors' names have dots.
	HasSlashesInIndex bool
}

// A Priority ranks the files of a folder against the models in its subfolders.
type Priority int

// The priorities, from the highest.
const (
	Ordinary Priority = iota
	// LastResort files often stand beside a model without being it. Any ordinary model comes first.
	LastResort
	// Doubtful files are in an encoding that much else uses too, so they come after all others.
	Doubtful
)

// table lists all formats, in the order in which a folder's files are preferred.
var table = []Format{
	{
		Name: "safetensors", Traits: model.Traits{IsForLoaders: true, IsPatchable: true},
		suffixes: []string{".safetensors"}, hasSignature: safetensors.HasSignature, parse: oneFile(safetensors.Parse),
	},
	{Name: "zt", suffixes: []string{".zt"}, hasSignature: zt.HasSignature, parse: zt.Parse},
	{
		Name: "gguf", IsGGUF: true, JoinsOwnShards: true,
		suffixes: []string{".gguf"}, hasSignature: gguf.HasSignature, parse: gguf.Parse,
	},
	{
		Name: "torch", Traits: model.Traits{IsForLoaders: true}, HoldsTrainerState: true,
		suffixes: []string{".pt", ".pth", ".bin", ".ckpt"}, hasSignature: torch.HasLegacySignature,
		isArchive: torch.IsArchive, refuse: torch.RefuseTar, parse: oneFile(torch.Parse),
	},
	{Name: "onnx", suffixes: []string{".onnx"}, resembles: onnx.Resembles, parse: onnx.Parse},
	{
		Name: "hdf5", suffixes: []string{".keras", ".h5", ".hdf5"}, indexSuffix: ".weights.json",
		hasSignature: hdf5.HasSignature, resembles: hdf5.HasUserBlock, isArchive: hdf5.IsKerasArchive,
		parse: oneFile(hdf5.Parse),
	},
	{Name: "npz", suffixes: []string{".npz"}, isArchive: numpy.IsArchive, parse: oneFile(numpy.Parse)},
	{Name: "npy", suffixes: []string{".npy"}, hasSignature: numpy.HasSignature, parse: oneFile(numpy.Parse)},
	{
		Name: "pt2", Priority: LastResort,
		suffixes: []string{".pt2"}, isArchive: torch.IsExportArchive, parse: oneFile(torch.Parse),
	},
	{
		Name: "pickle", Priority: LastResort, IsRarelyModel: true,
		suffixes: []string{".pkl", ".pickle", ".joblib"}, resembles: torch.ResemblesPickle,
		refuse: torch.RefuseCompressedPickle, parse: torch.ParsePickle,
	},
	{
		Name: "flax", Priority: Doubtful, HasSlashesInIndex: true,
		suffixes: []string{".msgpack", ".flax"}, resembles: flax.Resembles, parse: oneFile(flax.Parse),
	},

	{Name: "dcp", Checkpoint: dcp.Kind},
	{Name: "ranks", Checkpoint: ranks.Kind},
	{Name: "deepspeed", Checkpoint: deepspeed.Kind},
	{Name: "orbax", Checkpoint: orbax.Kind},
	{Name: "tensorflow", Checkpoint: tensorflow.Kind},
}

// oneFile adapts the parser of a format whose files name no others.
func oneFile(parse func(tensor.File) (*tensor.Model, error)) func(tensor.File, tensor.Folder) (*tensor.Model, error) {
	return func(file tensor.File, _ tensor.Folder) (*tensor.Model, error) { return parse(file) }
}

// find returns the first format that is wanted, or nil.
func find(isWanted func(*Format) bool) *Format {
	for i := range table {
		if isWanted(&table[i]) {
			return &table[i]
		}
	}
	return nil
}

// Of returns the format of a model that was read. A copied mount has no row, and gets one without any traits.
func Of(header *tensor.Model) *Format {
	return cmp.Or(find(func(f *Format) bool { return f.Name == header.Format }), &Format{Name: header.Format})
}

// IsPreferredTo reports whether f stands before other in the table.
func (f *Format) IsPreferredTo(other *Format) bool {
	return f != other && find(func(first *Format) bool { return first == f || first == other }) == f
}

// Checkpoints returns the kinds of training checkpoint.
func Checkpoints() (kinds []*training.Kind) {
	for i := range table {
		if table[i].Checkpoint != nil {
			kinds = append(kinds, table[i].Checkpoint)
		}
	}
	return kinds
}

// CheckpointOf returns the kind of training checkpoint that a folder with these files is, or nil.
func CheckpointOf(files ...string) *training.Kind {
	format := find(func(f *Format) bool {
		return f.Checkpoint != nil && slices.ContainsFunc(files, f.Checkpoint.Marks)
	})
	if format == nil {
		return nil
	}
	return format.Checkpoint
}

// Known lists the formats of files for a message.
func Known() string {
	var known []string
	for i := range table {
		if table[i].parse != nil {
			known = append(known, table[i].Name)
		}
	}
	return strings.Join(known, ", ")
}
