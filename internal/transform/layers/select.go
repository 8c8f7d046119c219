package layers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
)

// A selection is the work of --layers on one model.
type selection struct {
	model *model.Model
	stack *stack
	// count is how many layers the model runs. Any that are stored after those are for multi-token prediction.
	count int
	// order has the layers that were asked for, and withExtras also those for multi-token prediction.
	order, withExtras order
}

// Select keeps these layers of the language model, in that order and renumbered from 0. It copies no data.
//
// The config and a GGUF's keys follow. A config that cannot describe the result becomes unreadable,
// and for a GGUF that is an error.
func Select(ranges Ranges) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		settings, _ := config.Read(ctx, m, config.Name) // editSideFiles reports the error
		s, err := newSelection(m, settings, ranges)
		if err != nil {
			return nil, fault.Misuse("%s: --layers: %w", m.Source(), err)
		}
		e := transform.NewEdit(m)
		if err := s.renumberTensors(e); err != nil {
			return nil, err
		}
		if s.changesNothing(settings) {
			return e.Model()
		}
		e.Header.Metadata = s.renumberMetadata(m.Header().Metadata)
		if m.IsGGUF() {
			if err := s.editGGUFKeys(e.Header.Metadata); err != nil {
				err = fault.Unsupported("--layers: llama.cpp would run these layers wrongly: %w", err)
				if !m.HasHFNames() {
					return nil, fmt.Errorf("%s: %w", m.Source(), err)
				}
				// Under Hugging Face's names, config.json is loaded, and it can say more than the keys.
				e.Facts.GGUF = new(*m.Facts().GGUF)
				e.Facts.GGUF.Restoration = new(*e.Facts.GGUF.Restoration)
				e.Facts.GGUF.Restoration.KeysErr = err
			}
		}
		e.Put = s.editSideFiles(ctx)
		return e.Model()
	}
}

func newSelection(m *model.Model, settings *config.Object, ranges Ranges) (*selection, error) {
	chosen, err := languageStack(m, settings)
	if err != nil {
		return nil, err
	}
	s := &selection{model: m, stack: chosen, count: chosen.end()}
	running, extras := declaredCounts(m, settings, chosen)
	if extras > 0 && running > 0 && running < s.count {
		s.count = running
	}
	if s.order, err = ranges.expand(chosen, s.count); err != nil {
		return nil, err
	}
	s.withExtras = slices.Clone(s.order)
	for number := s.count; chosen.numbers[number]; number++ {
		s.withExtras = append(s.withExtras, number)
	}
	return s, nil
}

// changesNothing reports whether the layers are just those that the settings describe already.
func (s *selection) changesNothing(settings *config.Object) bool {
	running, _ := declaredCounts(s.model, settings, s.stack)
	return len(s.order) == running && s.order.keepsNumbers()
}

// languageStack returns the stack that --layers is about.
func languageStack(m *model.Model, settings *config.Object) (*stack, error) {
	stacks := stacksOf(m, "")
	if len(stacks) == 0 {
		return nil, errors.New("no tensor has the name of a numbered layer, such as model.layers.0.* or blk.0.*")
	}
	narrow := func(isWanted func(*stack) bool) {
		if slices.ContainsFunc(stacks, isWanted) {
			stacks = slices.DeleteFunc(stacks, func(s *stack) bool { return !isWanted(s) })
		}
	}
	narrow(func(s *stack) bool { return arch.IsLanguageStack(s.name) })
	narrow(func(s *stack) bool {
		running, extras := declaredCounts(m, settings, s)
		return running <= s.end() && s.end() <= running+extras
	})
	if len(stacks) > 1 {
		var all []string
		for _, s := range stacks {
			all = append(all, s.name+"*")
		}
		return nil, fmt.Errorf("the model has several lists of layers, and none stands out: %s",
			names.Quoted(all[:min(len(all), 4)], ", "))
	}
	return stacks[0], nil
}

// declaredCounts returns how many layers of a stack the model is said to run, and how many it may have besides for
// multi-token prediction. Either is 0 if nothing says so.
func declaredCounts(m *model.Model, settings *config.Object, s *stack) (running, extras int) {
	if m.IsGGUF() {
		keys := ggufKeysOf(m.Header().Metadata)
		extras = keys.integer(predictionCountKey)
		return keys.integer(blockCountKey) - extras, extras
	}
	chain := languageConfigs(settings)
	for _, link := range slices.Backward(chain) {
		for _, key := range arch.PredictionLayerKeys {
			extras = max(extras, integer(link.settings, key))
		}
		running = cmp.Or(running, countIn(link.settings, s))
	}
	return running, extras
}

// renumberTensors adds the selected layers to e, and all tensors that belong to no layer of the stack.
func (s *selection) renumberTensors(e *transform.Edit) error {
	positions := map[int][]int{}
	for position, number := range s.withExtras {
		positions[number] = append(positions[number], position)
	}
	for i := range s.model.Header().Tensors {
		t := &s.model.Header().Tensors[i]
		name, isInLayer := arch.SplitLayerName(t.Name)
		if !isInLayer || name.Stack != s.stack.name {
			e.Keep(t)
			continue
		}
		for _, position := range positions[name.Number] {
			addRenumbered(e, t, name, position)
		}
		if err := limit.Tensors.Check(uint64(len(e.Header.Tensors))); err != nil {
			return fmt.Errorf("%s: --layers: %w", s.model.Source(), err)
		}
	}
	return nil
}

// addRenumbered adds a tensor under the number position. What it says of its layer's other tensors follows.
func addRenumbered(e *transform.Edit, t *tensor.Tensor, old arch.LayerName, position int) {
	oldPrefix := old.Stack + strconv.Itoa(old.Number) + old.Rest[:1]
	newPrefix := old.Stack + strconv.Itoa(position) + old.Rest[:1]
	renumber := func(name string) string {
		if rest, isInLayer := strings.CutPrefix(name, oldPrefix); isInLayer {
			return newPrefix + rest
		}
		return name
	}
	renumbered := *t
	renumbered.Attributes = maps.Clone(t.Attributes)
	for key, value := range t.Attributes {
		if text, isText := value.(string); isText {
			renumbered.Attributes[key] = renumber(text)
		}
	}
	name := renumber(t.Name)
	e.Rename(&renumbered, name)
	if code, isCode := e.Facts.Codes[name]; isCode {
		code.Weight = renumber(code.Weight)
		e.Facts.Codes[name] = code
	}
}

// quantisationFiles may name the modules that are left out of a quantisation, as config.json may.
var quantisationFiles = []string{"hf_quant_config.json", "quantization_config.json", "quantize_config.json"}

// editSideFiles returns the side files that must change with the layers.
func (s *selection) editSideFiles(ctx context.Context) (put []model.SideFile) {
	edit := func(name string, change func(*config.Object) error) {
		settings, err := config.Read(ctx, s.model, name)
		if err != nil {
			put = append(put, model.SideFile{Path: name, Err: err})
		}
		if settings == nil {
			return
		}
		if err := change(settings); err != nil {
			err = fault.Unsupported("no %s can describe these layers of %s: %w", name, s.model.Source(), err)
			put = append(put, model.SideFile{Path: name, Err: err})
			return
		}
		put = append(put, settings.File(name))
	}
	edit(config.Name, s.editConfig)
	for _, name := range quantisationFiles {
		edit(name, s.renumberMentions)
	}
	edit(loaders.AdapterConfig, func(*config.Object) error {
		return errors.New("the adapter is for the old ones; merge it first, with --lora")
	})
	return put
}
