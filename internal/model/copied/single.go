package copied

import (
	"path"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/source"
)

// IsTensor reports whether a file of a local folder is a .bin that has its sidecar beside it.
func IsTensor(folder *source.Folder, name string) bool {
	stem, isData := strings.CutSuffix(name, ".bin")
	if !isData {
		return false
	}
	found, _ := sidecar.IsAt(folder.Path(stem + ".json"))
	return found
}

// ReadTensor returns such a file as a model of one tensor. Its errors name the file.
func ReadTensor(
	folder *source.Folder, name string, notes *model.Notes,
) (header *tensor.Model, main source.File, err error) {
	r := reader{folder: folder, notes: notes, index: func() *index { return &index{} }}
	if err := r.add(strings.TrimSuffix(name, ".bin"), []string{path.Base(name)}, owner{}, nil); err != nil {
		return nil, nil, err
	}
	var marks struct{ Quantized struct{ Scheme string } }
	_ = sidecar.ReadJSON(folder.Path(r.main.Name()), &marks) // it has just been read as a sidecar
	if marks.Quantized.Scheme != "" {
		notes.Addf("%s holds codes or scales of %.40s, not a weight; give the whole model and --dequantize",
			folder.Path(name), marks.Quantized.Scheme)
	}
	header = &tensor.Model{Format: "tree", Tensors: r.tensors}
	return header, r.main, r.inFile(name, model.Validate(header, nil))
}
