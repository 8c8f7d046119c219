package convert

import "tensorfs/internal/vfs/view"

// planGGUF takes a model that togguf.Convert has made.
func (j *job) planGGUF() ([]output, error) {
	header := *j.model.Header()
	header.Tensors = j.tensors
	file, err := view.NewGGUF(&header, j.model.Facts())
	if err != nil {
		return nil, err
	}
	return []output{j.fileOutput(j.options.Out, file)}, nil
}
