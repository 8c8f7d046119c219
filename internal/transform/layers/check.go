package layers

import (
	"context"
	"fmt"
	"path"
	"slices"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// A Guard is a pair of transforms around those that may remove layers. It serves one model.
type Guard struct{ stored *model.Model }

// Remember is the transform that comes first.
func (g *Guard) Remember(_ context.Context, m *model.Model) (*model.Model, error) {
	g.stored = m
	return m, nil
}

// Check is the transform that comes last.
func (g *Guard) Check(ctx context.Context, m *model.Model) (*model.Model, error) {
	return WithholdStaleConfigs(ctx, g.stored, m)
}

// WithholdStaleConfigs makes m's config.json unreadable if that counts layers which stored has and m has lost:
// transformers would fill them with random numbers, and only log it.
func WithholdStaleConfigs(ctx context.Context, stored, m *model.Model) (*model.Model, error) {
	folders := []string{""}
	if m.Components() != nil {
		folders = nil
		for _, component := range m.Components() {
			// A component that has lost all its tensors has no weights in the folder, which its loader notices.
			if len(model.OfComponent(m.Header(), component).Tensors) > 0 {
				folders = append(folders, component+"/")
			}
		}
	}
	var unreadable []model.SideFile
	for _, folder := range folders {
		name := path.Join(folder, config.Name)
		settings, err := config.Read(ctx, m, name)
		if err != nil && ctx.Err() != nil {
			return nil, err
		}
		if settings == nil { // a config that cannot be read misleads no loader
			continue
		}
		if reason := lostLayers(settings, stacksOf(stored, folder), stacksOf(m, folder)); reason != "" {
			err := fault.Unsupported("this config.json would make transformers invent the layers that were removed "+
				"from %s: %s; %s", m.Source(), reason, advice)
			unreadable = append(unreadable, model.SideFile{Path: name, Err: err})
		}
	}
	if unreadable == nil {
		return m, nil
	}
	return m.Derive(model.Change{Put: unreadable}), nil
}

const advice = "choose layers with --layers, which keeps the config right, or give one that fits with --config"

// lostLayers says how the config disagrees with the stacks after a change, or returns "".
// Configs do not say which stack a count is for, so both tests go by the numbers.
func lostLayers(settings *config.Object, before, after []*stack) string {
	counts := arch.LayerCounts(settings)

	// Each count needs a stack of its own that is long enough, as far as the stored model had one.
	for _, c := range counts {
		needed := 0
		for _, other := range counts {
			if other.Count >= c.Count {
				needed++
			}
		}
		if countAtLeast(after, c.Count) < min(needed, countAtLeast(before, c.Count)) {
			return fmt.Sprintf("it has %s=%d, and some of those layers are missing", c.Key, c.Count)
		}
	}

	// A stack that has lost layers needs a count for what is left.
	for _, s := range after {
		origin := s.originIn(before)
		if origin == nil || s.length() >= origin.length() ||
			arch.MayCountLayers(settings, s.length()) && s.length() > 0 {
			continue
		}
		// The count may leave out further layers that remain, such as those for multi-token prediction.
		fits := func(c arch.LayerCount) bool {
			isOthers := slices.ContainsFunc(after, func(other *stack) bool { return other.length() == c.Count })
			return c.Count < s.length() && !isOthers
		}
		if !slices.ContainsFunc(counts, fits) {
			return fmt.Sprintf("%s%d is missing, of the %d layers that there were", s.name, s.length(), origin.length())
		}
	}
	return ""
}

// countAtLeast returns how many of the stacks have all of the first n layers.
func countAtLeast(stacks []*stack, n int) (count int) {
	for _, s := range stacks {
		if s.length() >= n {
			count++
		}
	}
	return count
}

// originIn returns the stack of the stored model that most of this one's tensors come from, or nil.
func (s *stack) originIn(stored []*stack) (origin *stack) {
	best := 0
	for _, candidate := range stored {
		if count := s.origins[candidate.name]; count > best {
			origin = candidate
			best = count
		}
	}
	return origin
}
