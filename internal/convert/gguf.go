package convert

import (
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/view"
)

func (j *job) planGGUF() ([]output, error) {
	header := *j.model.Header()
	header.Tensors = j.tensors
	file, err := view.NewGGUF(&header, j.model.Facts())
	if err != nil {
		return nil, err
	}
	const fileType = "general.file_type"
	isCast := false
	for i := range j.tensors {
		t := &j.tensors[i]
		if t.Parts[0].Computed == nil {
			continue
		}
		isCast = true
		if len(t.Shape) == 1 && t.DType != tensor.Float32 {
			const warning = "though llama.cpp runs a model only with its vectors in float32"
			j.notes.add(t.Name, fmt.Sprintf("written as %s, %s", t.DType, warning))
		}
	}
	if _, found := j.metadata[fileType]; found && isCast {
		j.notes.add(fileType, "not worked out from the new tensors; it is only a label, and --set changes it")
	}
	return []output{j.fileOutput(j.options.Out, file)}, nil
}
