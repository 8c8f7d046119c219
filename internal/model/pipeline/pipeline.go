// Package pipeline reads a diffusers pipeline as one model. Its index, model_index.json, names the components, each of
// which is a subfolder. Their tensors and metadata keys get that name in front, as in "unet/conv_in.weight".
// A component that is missing or broken fails the whole.
package pipeline

import (
	"context"
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
)

// A Pipeline is what [Read] found.
type Pipeline struct {
	Header     *tensor.Model
	Components []Component
	Files      []source.File
	Notes      model.Notes
}

// Read reads the headers of the pipeline in a folder. Its errors name the file or the component.
func Read(ctx context.Context, folder *source.Folder, isRemote bool) (*Pipeline, error) {
	index, err := folder.File(model.PipelineIndex)
	p := &Pipeline{Header: &tensor.Model{Metadata: map[string]any{}}, Files: []source.File{index}}
	if err == nil {
		p.Components, err = Components(index)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", folder.Path(model.PipelineIndex), err)
	}
	readers := make([]shards.Reader, len(p.Components))
	headers := make([]*tensor.Model, len(p.Components))
	err = parallel.Each(len(p.Components), maxComponents, func(i int) (err error) {
		readers[i] = shards.Reader{Folder: folder.Sub(p.Components[i].Name), Remote: isRemote}
		headers[i], err = p.Components[i].read(ctx, &readers[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, header := range headers {
		p.Notes = append(p.Notes, readers[i].Notes...)
		if header != nil {
			p.add(p.Components[i].Name+"/", header)
			p.Files = append(p.Files, loaders.OpenedWeights(readers[i].Folder)...)
		}
	}
	if p.Header.Format == "" {
		return nil, fault.Malformed("%s: it names no component that has weights", index.Path())
	}
	if err := limit.Tensors.Check(uint64(len(p.Header.Tensors))); err != nil {
		return nil, fmt.Errorf("%s: %w", index.Path(), err)
	}
	return p, nil
}

// read returns nil for a component without weights.
func (c *Component) read(ctx context.Context, r *shards.Reader) (header *tensor.Model, err error) {
	var name, variant string
	files, err := list(r.Folder)
	if err == nil {
		name, err = c.namedWeights(r.Folder, files)
	}
	if err == nil && name == "" {
		name, variant, err = c.weightsAmong(files)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the pipeline's component %s: %w", r.Folder.Path(""), err)
	case len(files) == 0:
		r.Notes.Addf("the pipeline's component %s is missing; it has no weights, but diffusers needs it",
			r.Folder.Path(""))
		return nil, nil
	case name == "":
		return nil, nil
	case variant != "":
		r.Notes.Addf("using %s, as only the variant %s is there", r.Folder.Path(name), variant)
	}
	file, err := r.Folder.File(name)
	if err == nil {
		header, err = r.Parse(ctx, file, true)
	}
	if err == nil && !detect.Of(header).IsForLoaders {
		err = fault.Unsupported("its format is %s, which diffusers does not load", header.Format)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Folder.Path(name), err)
	}
	r.Folder.HeadersRead(array.Extents(header.Tensors))
	c.Weights = c.safetensorsName(name)
	return header, nil
}

// add adds a component's tensors and metadata. A pipeline of several formats goes by the preferred one.
func (p *Pipeline) add(prefix string, header *tensor.Model) {
	if !detect.Of(p.Header).IsPreferredTo(detect.Of(header)) {
		p.Header.Format, p.Header.Version = header.Format, header.Version
	}
	for _, t := range header.Tensors {
		t.Name = prefix + t.Name
		p.Header.Tensors = append(p.Header.Tensors, t)
	}
	for key, value := range header.Metadata {
		p.Header.Metadata[prefix+key] = value
	}
	p.Header.Guarded = append(p.Header.Guarded, header.Guarded...)
}
