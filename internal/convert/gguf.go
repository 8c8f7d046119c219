package convert

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/view"
)

func (j *job) planGGUF(out string) ([]output, error) {
	file, err := view.NewGGUF(j.model.Header(), j.model.Facts())
	if err != nil {
		return nil, err
	}
	const fileType = "general.file_type"
	isCast := false
	for i := range j.tensors {
		if t := &j.tensors[i]; t.Parts[0].Computed != nil {
			if isCast = true; len(t.Shape) == 1 && t.DType != tensor.Float32 {
				j.changed(t.Name, "written as "+t.DType.String()+", though llama.cpp runs a model only with its vectors in float32")
			}
		}
	}
	if _, found := j.metadata[fileType]; found && isCast {
		j.changed(fileType, "not worked out from the new tensors; it is only a label, and --set changes it")
	}
	return []output{j.fileOutput(out, file)}, nil
}
