package load

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
)

// NonLoRATrainables is the file in which LLaVA's trainer keeps the weights that it trained beside an adapter.
const NonLoRATrainables = "non_lora_trainables.bin"

// Adapter is [Open] for a LoRA adapter, whatever other weights its folder holds. A training checkpoint gets the
// adapter_config.json of its run. The tensors of [NonLoRATrainables] are added, with that name and a slash in front.
func Adapter(ctx context.Context, location string, options Options) (*model.Model, error) {
	options.PrefersAdapter = true
	l := newLoader(location, options)
	m, err := l.openOrSuggest(ctx, location)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, l.Folder.Abandon)
	defer stop()
	if l.pieces != nil {
		return m.Derive(model.Change{Put: companion.AdapterConfigOfRun(l.Folder, m)}), nil
	}
	trainables, err := l.readTrainables(ctx, m)
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	header := *m.Header()
	header.Tensors = slices.Concat(header.Tensors, trainables)
	return m.Derive(model.Change{Header: &header}), nil
}

func (l *loader) readTrainables(ctx context.Context, adapter *model.Model) ([]tensor.Tensor, error) {
	beside, found := adapter.SideFile(NonLoRATrainables)
	if !found || beside.Err != nil {
		return nil, beside.Err
	}
	var header *tensor.Model
	file, err := l.Folder.File(NonLoRATrainables)
	if err == nil {
		header, err = l.Parse(ctx, file, false)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.Folder.Path(NonLoRATrainables), err)
	}
	l.Folder.HeadersRead(array.Extents(header.Tensors))
	for i := range header.Tensors {
		header.Tensors[i].Name = NonLoRATrainables + "/" + header.Tensors[i].Name
	}
	return header.Tensors, nil
}
