package recipe

import (
	"context"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/hfnames"
	"tensorfs/internal/transform/layers"
	"tensorfs/internal/transform/lora"
	"tensorfs/internal/transform/quant"
)

// Transforms returns the recipe's transforms, in order. Those that open further sources do so with options.
func (r *Recipe) Transforms(options load.Options) []transform.Func {
	var transforms []transform.Func
	add := func(isWanted bool, f transform.Func) {
		if isWanted {
			transforms = append(transforms, f)
		}
	}
	isOnlyModel := r.role == mainSource && !r.IsForDiff
	mayRemoveLayers := r.Only != nil || r.Drop != nil || r.Renames != nil || r.Overlay != ""
	var guard layers.Guard
	add(isOnlyModel && mayRemoveLayers, guard.Remember)
	add(r.Config != "", transform.RefusePipeline("--config"))
	add(r.Config != "", configFrom(r.Config, options))
	add(r.Quantize != "", transform.RefusePipeline("--quantize"))
	add(r.Quantize != "", r.checkQuantize)
	add(r.Dequantizes(), transform.ByComponent(quant.Dequantize))
	add(!r.Dequantizes(), r.markCodes)
	add(r.HFNames, hfnames.Restore)
	add(r.Only != nil || r.Drop != nil, transform.Filter(r.Only, r.Drop, r.matches()))
	add(r.Renames != nil, transform.Rename(r.Renames, r.matches(), r.IsForDiff))
	add(r.Averaged != nil || r.Weights != nil, r.average(options))
	add(isOnlyModel, r.requireMatches)
	add(r.Adapters != nil || r.LoRAScales != nil, r.merge(options))
	add(r.Adapters == nil && isOnlyModel, lora.Mention)
	add(r.Layers != nil, transform.RefusePipeline("--layers"))
	add(r.Layers != nil, layers.Select(r.Layers))
	appliesOverlay := r.Overlay != "" && !r.IsWritable
	add(!appliesOverlay, r.castAndSetKeys)
	add(appliesOverlay, r.applyOverlay)
	add(isOnlyModel && mayRemoveLayers, guard.Check)
	add(r.Quantize != "", r.quantize)
	add(r.Quantize == "" && r.IsForGGUF, toGGUF)
	add(r.Words() != nil, r.recordFlags)
	return transforms
}

// recordFlags stores the recipe's words in the model, for a mount's status and an overlay's journal.
func (r *Recipe) recordFlags(_ context.Context, m *model.Model) (*model.Model, error) {
	withoutOverlay := *r
	withoutOverlay.Overlay = ""
	return m.Derive(model.Change{Flags: r.Shown(), JournalFlags: withoutOverlay.Shown()}), nil
}

// arithmeticFlag names, for errors, the first flag that needs real weights and cannot work on codes. It may be "".
func (r *Recipe) arithmeticFlag() string {
	switch {
	case r.Averaged != nil || r.Weights != nil || r.role == averagedSource:
		return "--average"
	case r.DType != "":
		return "--dtype"
	}
	return ""
}

func (r *Recipe) matches() transform.Matches {
	if r.matched == nil {
		r.matched = transform.Matches{}
	}
	return r.matched
}

func (r *Recipe) requireMatches(_ context.Context, m *model.Model) (*model.Model, error) {
	return m, r.CheckMatches(m)
}

// CheckMatches fails for a glob or a pattern that has matched nothing, in m or in any other model of the recipe.
func (r *Recipe) CheckMatches(m *model.Model) error {
	if err := r.checkGlobs(m, "--only", r.Only); err != nil {
		return err
	}
	if err := r.checkGlobs(m, "--drop", r.Drop); err != nil {
		return err
	}
	for _, rename := range r.Renames {
		if !r.matched[rename.Text] && !r.IsForDiff {
			return fault.Misuse("%s: --rename %s matches no tensor", m.Source(), names.ShellWord(rename.Text))
		}
	}
	return nil
}

func (r *Recipe) checkGlobs(m *model.Model, flag string, globs []string) error {
	for _, glob := range globs {
		if r.matched[glob] {
			continue
		}
		if strings.Contains(glob, "*") {
			return fault.Misuse("%s: %s %s matches no tensor", m.Source(), flag, names.ShellWord(glob))
		}
		return fault.Misuse("%s: %s %q matches no tensor; for a part of a name, write %s",
			m.Source(), flag, glob, names.ShellWord("*"+glob+"*"))
	}
	return nil
}

// average is the transform of --average and --weights.
func (r *Recipe) average(options load.Options) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		count := 1 + len(r.Averaged)
		weights := r.Weights
		if weights == nil {
			weights = slices.Repeat([]float64{1}, count)
		}
		if len(weights) != count {
			return nil, fault.Misuse(
				"--weights needs %d numbers, one for the source and one for each --average, and has %d",
				count, len(weights))
		}
		open := func(source string) (*model.Model, error) { return r.forAveraged().Open(ctx, source, options) }
		return withOthers(m, r.Averaged, open, func(m *model.Model, others []*model.Model) (*model.Model, error) {
			return transform.Average(ctx, m, others, weights)
		})
	}
}

// merge is the transform of --lora and --lora-scale.
func (r *Recipe) merge(options load.Options) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		scales := r.LoRAScales
		if scales == nil {
			scales = []float64{1}
		}
		switch {
		case r.Adapters == nil:
			return nil, fault.Misuse("--lora-scale needs --lora")
		case len(scales) == 1:
			scales = slices.Repeat(scales, len(r.Adapters))
		case len(scales) != len(r.Adapters):
			return nil, fault.Misuse("--lora-scale is given %d times and --lora %d; give it once, or once for each",
				len(scales), len(r.Adapters))
		}
		changesNames := r.Only != nil || r.Drop != nil || r.Renames != nil
		settings := lora.Options{Scales: scales, KeepsTokenizer: r.Config != "", ChangesNames: changesNames}
		open := func(source string) (*model.Model, error) { return load.Adapter(ctx, source, options) }
		return withOthers(m, r.Adapters, open, func(m *model.Model, adapters []*model.Model) (*model.Model, error) {
			merge := func(ctx context.Context, m *model.Model) (*model.Model, error) {
				return lora.Merge(ctx, m, adapters, settings)
			}
			return r.underAdapterNames(ctx, m, adapters, merge)
		})
	}
}

// withOthers opens the sources and combines them with m. Closing the result closes them, and so does a failure.
func withOthers(
	m *model.Model,
	sources []string,
	open func(source string) (*model.Model, error),
	combine func(m *model.Model, others []*model.Model) (*model.Model, error),
) (combined *model.Model, err error) {
	var others []*model.Model
	defer func() {
		if err == nil {
			return
		}
		for _, other := range others {
			_ = other.Close()
		}
	}()
	for _, source := range sources {
		other, err := open(source)
		if err != nil {
			return nil, err
		}
		others = append(others, other)
	}
	return combine(m.Derive(model.Change{With: others}), others)
}
