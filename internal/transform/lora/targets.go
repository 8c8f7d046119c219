package lora

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
)

// isTaskHead matches what a class for classifying or answering adds to a base, which need not hold it.
var isTaskHead = lazy.Matcher(`^(classifier|pre_classifier|classification_head|score|qa_outputs|(\w+\.)?pooler)\.`)

// findTargets sets g.changes, and fails unless each of the adapter's tensors has a use.
func (g *merger) findTargets(ctx context.Context) error {
	trained, unused, err := changesOf(g.adapter.Header().Tensors, g.settings)
	if err != nil {
		return err
	} else if len(unused) > 0 {
		return fault.Misuse("%s has no place for these, which are left unused: %s", settingsName, few(unused))
	}
	sorted := slices.Sorted(maps.Keys(trained))
	if !slices.ContainsFunc(g.adapter.Header().Tensors, isOfAdapter) {
		return fault.Unsupported("it holds no adapter's tensors; if its folder holds a whole model too, give the adapter's own file")
	}
	respell := g.spelling(sorted)
	g.changes = map[string]*change{}
	for _, name := range sorted {
		c, target := trained[name], respell(name)
		if err := checkWhole(c, trained[c.module+".bias"], g.settings); err != nil {
			return err
		}
		if g.changes[target] != nil {
			return fault.Misuse("%.200q is left unused: %.200q is for the same tensor", c.from[0], g.changes[target].from[0])
		}
		g.changes[target] = c
	}
	if err := g.followTies(ctx); err != nil {
		return err
	}
	return g.checkUsed()
}

// spelling returns how the model spells the adapter's names. transformers adds or drops the name of a model's body
// as it loads, so that one file serves classes with and without a head.
func (g *merger) spelling(trained []string) func(string) string {
	var best func(string) string
	most := -1
	for _, body := range []string{"", "model.", "transformer.", g.config.String("model_type") + ".", "bert.", "roberta."} {
		respell := func(name string) string {
			for _, spelt := range []string{name, strings.TrimPrefix(name, body), body + name} {
				if g.target(spelt) != nil {
					return spelt
				} else if fused := strings.TrimSuffix(spelt, "weight") + "in_proj_weight"; g.target(fused) != nil {
					return fused // of torch's MultiheadAttention
				}
			}
			return name
		}
		found := 0
		for _, name := range trained {
			if g.target(respell(name)) != nil {
				found++
			}
		}
		if found > most {
			best, most = respell, found
		}
	}
	return best
}

func (g *merger) checkUsed() error {
	isRawGGUF := g.model.Header().Format == "gguf" && !g.HasHFNames
	var unused, missing []string
	for _, name := range slices.Sorted(maps.Keys(g.changes)) {
		switch c, t := g.changes[name], g.target(name); {
		case t == nil && (c.saved == nil || !isTaskHead(name)):
			unused, missing = append(unused, c.from...), append(missing, name)
		case t != nil && isRawGGUF && c.a != nil && strings.HasPrefix(transform.Stored(g.model, t)[0], "blk.") && !strings.HasPrefix(name, "blk."):
			return fault.Misuse("a GGUF may store the rows of %.200q in another order; give --hf-names in place of --rename", name)
		}
	}
	if len(unused) == 0 {
		return nil
	}
	hint := "--only, --drop and --rename come before --lora"
	if isRawGGUF {
		hint = "a GGUF needs --hf-names"
	}
	return fault.Misuse("%s lacks %.200q (%s), so these are left unused: %s", g.model.Source(), missing[0], hint, few(unused))
}

func few(all []string) string {
	const most = 2
	if len(all) > most {
		return fmt.Sprintf("%s and %d more", names.Quoted(all[:most], ", "), len(all)-most)
	}
	return names.Quoted(all, ", ")
}
