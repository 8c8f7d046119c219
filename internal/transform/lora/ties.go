package lora

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/transform"
)

const tiedKey = "tie_word_embeddings"

var (
	// plainEmbedding matches those of the models that, once untied, read lm_head.weight and compute as before.
	plainEmbedding = lazy.Regexp(`^(language_model\.)?((model\.)?(language_model\.|text_model\.|decoder\.)?embed_tokens|(transformer\.)?(wte|word_embeddings)|backbone\.embeddings)\.weight$`)
	hasHead        = lazy.Matcher(`CausalLM|LMHead|MaskedLM|ConditionalGeneration|PreTraining|_LM$`)
	headlessTasks  = []string{"SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION"}
)

// followTies gives tied tables the changes that PEFT gives them. What is loaded into one reaches all. Factors and
// modules_to_save act on one module, which then needs a table of its own.
func (g *merger) followTies(ctx context.Context) error {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(g.changes)), func(name string) bool { return isEmbedding(name) || isHead(name) }) {
		return nil
	}
	tied, head, err := g.tiedTables(ctx)
	if err != nil || len(tied) == 0 {
		return err
	}
	changes := make([]*change, len(tied))
	for i, name := range tied {
		changes[i] = cmp.Or(g.changes[name], &change{})
	}
	areAlike, err := g.share(ctx, changes)
	if err != nil {
		return err
	}
	for i, name := range tied {
		if c := changes[i]; g.target(name) != nil && len(c.from) > 0 || !areAlike && name == head {
			g.changes[name] = c
		} else {
			delete(g.changes, name)
		}
	}
	if areAlike {
		return nil
	}
	return g.untie(tied, head)
}

// tiedTables returns the names of the tables that are one in the model, stored or not. A stored embedding comes first.
func (g *merger) tiedTables(ctx context.Context) (tied []string, head string, err error) {
	var embedding *tensor.Tensor
	for i := range g.model.Header().Tensors {
		if t := &g.model.Header().Tensors[i]; len(t.Shape) == 2 && isEmbedding(t.Name) && (embedding == nil || t.Shape[0] > embedding.Shape[0]) {
			embedding = t
		} else if isHead(t.Name) {
			head = t.Name
		}
	}
	if embedding == nil {
		return nil, "", nil
	}
	tied = []string{embedding.Name}
	if g.isEncoderDecoder() { // its two halves share theirs, whatever the config says of the head
		for _, name := range slices.Concat(slices.Collect(maps.Keys(g.changes)), g.storedNames()) {
			if t := g.target(name); isEmbedding(name) && !slices.Contains(tied, name) && (t == nil || slices.Equal(t.Shape, embedding.Shape)) {
				tied = append(tied, name)
			}
		}
		slices.Sort(tied[1:])
	}
	isTied := true // a config that does not say is from when that was the default
	_, _ = g.config.Object("text_config").Get(tiedKey, &isTied), g.config.Get(tiedKey, &isTied)
	if head = g.headName(head, embedding.Name); isTied && g.target(head) != nil {
		isTied, err = g.startAlike(ctx, transform.Exact(embedding), transform.Exact(g.target(head))) // transformers does not tie tables that differ
	}
	if !isTied || head == "" {
		return tied, "", err
	}
	return append(tied, head), head, err
}

func (g *merger) storedNames() (all []string) {
	for i := range g.model.Header().Tensors {
		all = append(all, g.model.Header().Tensors[i].Name)
	}
	return all
}

func (g *merger) isEncoderDecoder() bool { return g.config.Text("is_encoder_decoder") == "true" }

// headName returns the name of the output table, or "" if the adapted model has none.
func (g *merger) headName(stored, embedding string) string {
	sorted := slices.Sorted(maps.Keys(g.changes))
	switch i := slices.IndexFunc(sorted, isHead); {
	case g.config == nil && g.model.Header().Format != "gguf": // nothing says that a missing one is tied
		return stored
	case i >= 0:
		return cmp.Or(stored, sorted[i])
	case slices.Contains(headlessTasks, g.settings.task):
		return ""
	case stored != "" || g.model.Header().Format != "gguf" && !hasHead(g.settings.task) && !hasHead(g.config.Text("architectures")):
		return stored
	}
	if found := plainEmbedding().FindStringSubmatch(embedding); found != nil {
		return found[1] + "lm_head.weight"
	}
	return "lm_head.weight"
}

// startAlike compares the first values only: tables that were trained apart differ in all of theirs.
func (g *merger) startAlike(ctx context.Context, a, b *array.Array) (bool, error) {
	const most = 1 << 20
	var starts [2][]byte
	for i, table := range []*array.Array{a, b} {
		wide := array.Cast(table, tensor.Float32)
		var err error
		if starts[i], err = g.model.Store().ReadAll(ctx, array.Range(wide, 0, min(wide.Size, most)), most); err != nil {
			return false, err
		}
	}
	return slices.Equal(a.Shape, b.Shape) && bytes.Equal(starts[0], starts[1]), nil
}

// share passes on what reaches all of some tied tables, and reports whether they are still alike. The first is the embedding.
func (g *merger) share(ctx context.Context, changes []*change) (areAlike bool, err error) {
	first, areAlike := changes[0], true
	var base *tensor.Tensor
	var from []string
	for _, c := range changes {
		if g.settings.ensuresTying && first.saved != nil && c != first {
			c.saved, c.base = nil, nil
		}
		if base != nil && c.base != nil && areAlike {
			if areAlike, err = g.startAlike(ctx, transform.Exact(base), transform.Exact(c.base)); err != nil {
				return false, err
			}
		}
		base, from = cmp.Or(base, c.base), append(from, c.from...)
	}
	if g.settings.ensuresTying && first.saved != nil {
		base, first.base, first.saved = first.saved, nil, nil
	}
	isMirrored := len(changes) == 2 && g.mirrors(ctx, first, changes[1])
	for _, c := range changes {
		if c.base == nil && base != nil {
			c.base, c.from = base, transform.AppendMissing(c.from, base.Name)
		}
		if first.tokens != nil && (c.tokens == nil || c.rows == nil || slices.Equal(c.rows, first.rows)) {
			if c != first && cmp.Or(c.saved, c.a) != nil {
				return false, fault.Unsupported("%.200q is tied to trainable tokens, and has %.200q too", c.module, c.from[0])
			}
			c.tokens, c.rows, c.from = first.tokens, first.rows, transform.AppendMissing(c.from, first.tokens.Name)
		}
		areAlike = areAlike && c.saved == nil && (c.a == nil || isMirrored) && c.tokens == first.tokens
	}
	if areAlike {
		first.from = from
	}
	return areAlike || len(changes) == 1 && !g.isEncoderDecoder(), nil
}

// mirrors reports whether a head's factors are those of the embedding, as ensure_weight_tying starts them.
// They may have parted in training.
func (g *merger) mirrors(ctx context.Context, embedding, head *change) bool {
	if !g.settings.ensuresTying || g.settings.isDoRA || g.settings.hasBias || embedding.a == nil || head.a == nil {
		return false
	}
	isTranspose := func(a, b *tensor.Tensor) bool {
		alike, _ := g.startAlike(ctx, transform.Exact(a), array.Transpose(transform.Exact(b))) // untied is right in any case
		return alike
	}
	scale, _ := g.scaleOf(embedding)
	other, err := g.scaleOf(head)
	return err == nil && scale == other && isTranspose(head.a, embedding.b) && isTranspose(head.b, embedding.a)
}

func (g *merger) untie(tied []string, head string) error {
	found := plainEmbedding().FindStringSubmatch(tied[0])
	isPlain := found != nil && !g.isEncoderDecoder() && (found[4] != "decoder." || g.config.String("model_type") == "opt")
	if !isPlain && g.config != nil {
		return fault.Unsupported("it changes one of the tables that are tied to %.200q and not the others, and config.json cannot untie those of this model", tied[0])
	}
	g.copies = map[string]*tensor.Tensor{head: g.target(tied[0])}
	g.setInConfig(tiedKey, false)
	g.Notes.Addf("%s changes the tied %.200q and %.200q differently, so they are untied: %s is false", g.adapter.Source(), tied[0], head, tiedKey)
	return nil
}
