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
	"tensorfs/internal/transform/lora"
	"tensorfs/internal/transform/quant"
	"tensorfs/internal/vfs/overlay"
)

// Steps returns the recipe's steps. Those that open further sources do so with options.
func (r *Recipe) Steps(options load.Options) []transform.Func {
	var steps []transform.Func
	add := func(isWanted bool, step transform.Func) {
		if isWanted {
			steps = append(steps, step)
		}
	}
	add(r.config != "", transform.RefusePipeline("--config"))
	add(r.adapters != nil, transform.RefusePipeline("--lora"))
	add(r.config != "", configFrom(r.config, options))
	add(r.dequantizes(), transform.ByComponent(quant.Dequantize))
	add(!r.dequantizes(), transform.ByComponent(quant.Mark(r.arithmetic())))
	add(r.hfNames, hfnames.Restore)
	add(r.only != nil || r.drop != nil, transform.Filter(r.only, r.drop, r.matches()))
	add(r.renames != nil, transform.Rename(r.renames, r.matches(), r.IsForDiff))
	add(r.averaged != nil || r.weights != nil, r.average(options))
	add(!r.IsForDiff && r.partFor == 0, func(_ context.Context, m *model.Model) (*model.Model, error) { return m, r.CheckMatches(m) })
	add(r.adapters != nil || r.loraScales != nil, r.merge(options))
	add(r.adapters == nil && !r.IsForDiff && r.partFor == 0, lora.Mention)
	add(r.dtype != "", transform.Cast(r.dtype))
	add(r.keys != nil, transform.ChangeKeys(r.keys))
	add(r.Overlay != "", overlay.From(r.Overlay))
	add(r.given != nil, func(_ context.Context, m *model.Model) (*model.Model, error) {
		return m.Derive(model.Change{Flags: r.Shown()}), nil
	})
	return steps
}

// arithmetic returns the first flag that needs values and not codes, or "".
func (r *Recipe) arithmetic() string {
	switch {
	case r.averaged != nil || r.weights != nil || r.partFor == toAveraged:
		return "--average"
	case r.dtype != "":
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

// CheckMatches fails for a glob or a pattern that has matched nothing, in m or in any other model of the recipe.
func (r *Recipe) CheckMatches(m *model.Model) error {
	for _, s := range r.given {
		switch isGlob := s.flag.Name == "only" || s.flag.Name == "drop"; {
		case r.matched[s.value]:
		case isGlob && !strings.Contains(s.value, "*"):
			return fault.Misuse("%s: --%s %q matches no tensor; for a part of a name, write %s", m.Source(), s.flag.Name, s.value, names.ShellWord("*"+s.value+"*"))
		case isGlob || s.flag.Name == "rename" && !r.IsForDiff:
			return fault.Misuse("%s: --%s %s matches no tensor", m.Source(), s.flag.Name, names.ShellWord(s.value))
		}
	}
	return nil
}

func (r *Recipe) average(options load.Options) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		weights := r.weights
		if weights == nil {
			weights = slices.Repeat([]float64{1}, 1+len(r.averaged))
		} else if len(weights) != 1+len(r.averaged) {
			return nil, fault.Misuse("--weights needs %d numbers, one for the source and one for each --average, and has %d", 1+len(r.averaged), len(weights))
		}
		return withOthers(m, r.averaged, func(source string) (*model.Model, error) { return r.part(toAveraged).Open(ctx, source, options) },
			func(m *model.Model, others []*model.Model) (*model.Model, error) {
				return transform.Average(ctx, m, others, weights)
			})
	}
}

func (r *Recipe) merge(options load.Options) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		scales := r.loraScales
		if scales == nil {
			scales = []float64{1}
		}
		switch {
		case r.adapters == nil:
			return nil, fault.Misuse("--lora-scale needs --lora")
		case len(scales) == 1:
			scales = slices.Repeat(scales, len(r.adapters))
		case len(scales) != len(r.adapters):
			return nil, fault.Misuse("--lora-scale is given %d times and --lora %d; give it once, or once for each", len(scales), len(r.adapters))
		}
		return withOthers(m, r.adapters, func(source string) (*model.Model, error) { return load.Open(ctx, source, options) },
			func(m *model.Model, adapters []*model.Model) (*model.Model, error) {
				return lora.Merge(ctx, m, adapters, lora.Options{Scales: scales, HasHFNames: r.hfNames, KeepsTokenizer: r.config != ""})
			})
	}
}

// withOthers opens sources for combine. The model that it makes closes them.
func withOthers(m *model.Model, sources []string, open func(string) (*model.Model, error),
	combine func(*model.Model, []*model.Model) (*model.Model, error)) (combined *model.Model, err error) {
	var others []*model.Model
	defer func() {
		for i := 0; err != nil && i < len(others); i++ {
			_ = others[i].Close()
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
