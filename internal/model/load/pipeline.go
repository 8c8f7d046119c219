package load

import (
	"context"
	"errors"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/pipeline"
	"tensorfs/internal/source"
)

// meansPipeline reports whether a folder in which no one model could be chosen has the index of a pipeline.
// reason is the error of that choice.
func (l *loader) meansPipeline(reason error) bool {
	if !errors.Is(reason, tensor.ErrMalformed) && !errors.Is(reason, tensor.ErrUnsupported) {
		return false
	}
	given, _ := l.Folder.Given()
	_, err := given.File(model.PipelineIndex)
	return err == nil
}

func (l *loader) readPipeline(ctx context.Context) (header *tensor.Model, main source.File, err error) {
	given, _ := l.Folder.Given()
	if l.pipeline, err = pipeline.Read(ctx, given, l.Remote); err != nil {
		return nil, nil, err
	}
	for _, c := range l.pipeline.Components {
		if c.Weights != "" {
			l.origin.Components = append(l.origin.Components, c.Name)
		}
	}
	l.Notes = l.pipeline.Notes
	l.pieces = l.pipeline.Files
	return l.pipeline.Header, lastWritten(l.pieces), nil
}
