package lora

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/transform"
)

const tiedKey = "tie_word_embeddings"

var (
	// plainEmbedding matches those of the models that, once untied, read lm_head.weight and compute as before.
	plainEmbedding = lazy.Regexp(`^(language_model\.)?((model\.)?(language_model\.|text_model\.)?embed_tokens|` +
		`(transformer\.)?(wte|word_embeddings)|backbone\.embeddings)\.weight$`)
	namesHead = lazy.Matcher(`CausalLM|LMHead|MaskedLM|ConditionalGeneration|PreTraining|_LM$`)
)

// followTies gives tied tensors the changes that PEFT gives them. What is loaded into one reaches all. Factors and
// modules_to_save act on one module, which then needs a tensor of its own.
func (g *merger) followTies(ctx context.Context) error {
	tied, err := g.followTables(ctx)
	if err != nil {
		return err
	}
	return g.checkOtherTies(ctx, tied)
}

// followTables is followTies for the embedding and the head. It returns the names that it has dealt with.
func (g *merger) followTables(ctx context.Context) ([]string, error) {
	isTable := func(name string) bool { return g.tables.isEmbedding(name) || g.tables.isHead(name) }
	if !slices.ContainsFunc(sortedKeys(g.changes), isTable) {
		return nil, nil
	}
	embedding, storedHead := g.storedTables()
	if embedding == nil {
		return nil, g.checkLoneHead(storedHead)
	}
	tied := append([]string{embedding.Name}, g.otherEmbeddings(embedding)...)
	head, err := g.tiedHead(ctx, embedding, storedHead)
	if err != nil {
		return nil, err
	}
	if head != "" {
		tied = append(tied, head)
	}
	changes := make([]*change, len(tied))
	for i, name := range tied {
		changes[i] = cmp.Or(g.changes[name], &change{})
	}
	stayEqual, err := g.share(ctx, changes)
	if err != nil {
		return nil, err
	}
	for i, name := range tied {
		isStoredAndChanged := g.target(name) != nil && len(changes[i].from) > 0
		if isStoredAndChanged || !stayEqual && name == head {
			g.changes[name] = changes[i]
		} else {
			delete(g.changes, name)
		}
	}
	if !stayEqual {
		err = g.untie(embedding, head)
	}
	return append(tied, storedHead), err
}

// storedTables returns the input table, which is the longest if several may be, and the name of the output table.
func (g *merger) storedTables() (embedding *tensor.Tensor, head string) {
	for i := range g.model.Header().Tensors {
		t := &g.model.Header().Tensors[i]
		switch {
		case len(t.Shape) == 2 && g.tables.isEmbedding(t.Name):
			if embedding == nil || t.Shape[0] > embedding.Shape[0] {
				embedding = t
			}
		case g.tables.isHead(t.Name):
			head = t.Name
		}
	}
	if known := g.target(g.tables.embedding); known != nil {
		embedding = known
	}
	if g.target(g.tables.head) != nil {
		head = g.tables.head
	}
	return embedding, head
}

// checkLoneHead refuses to change a head that is stored in place of the embedding that is tied to it.
func (g *merger) checkLoneHead(head string) error {
	isTied, isStated := g.tieSetting()
	if !isStated {
		isTied = g.architecture.Family != nil && g.architecture.Family.TiedByDefault
	}
	if c := g.changes[head]; isTied && c != nil && c.actsOnOneModule() {
		return fault.Unsupported("it changes %.200q, which is tied to an embedding that the base does not store",
			head)
	}
	return nil
}

// sharesEmbedding reports whether two halves of the model read one input table, whatever the config says of the head.
func (g *merger) sharesEmbedding() bool {
	return len(g.tables.aliases) > 1 || g.config.Text("is_encoder_decoder") == "true" && g.tables.class == nil
}

// otherEmbeddings returns the further names of the input table that the model or the adapter has.
func (g *merger) otherEmbeddings(embedding *tensor.Tensor) (others []string) {
	if !g.sharesEmbedding() {
		return nil
	}
	for _, name := range slices.Concat(sortedKeys(g.changes), g.storedNames()) {
		if name == embedding.Name || !g.tables.isEmbedding(name) {
			continue
		}
		if t := g.target(name); t == nil || slices.Equal(t.Shape, embedding.Shape) {
			others = transform.AppendMissing(others, name)
		}
	}
	slices.Sort(others)
	return others
}

// tieSetting returns what the config says of tie_word_embeddings. Its own key counts over that of its text model.
func (g *merger) tieSetting() (isTied, isStated bool) {
	text := g.config.Text(tiedKey)
	if text == "null" {
		text = g.config.Object("text_config").Text(tiedKey)
	}
	return text == "true", text == "true" || text == "false"
}

// mayBeTied takes a config that does not say for one from the time when tying was the default.
func (g *merger) mayBeTied() bool {
	isTied, isStated := g.tieSetting()
	return isTied || !isStated
}

// tiedHead returns the name of the output table, stored or not, or "" if the model has none that is tied.
func (g *merger) tiedHead(ctx context.Context, embedding *tensor.Tensor, stored string) (string, error) {
	head := g.headName(stored, embedding.Name)
	t := g.target(head)
	// Older composite configs say false at the top and true for the text model. Only a stored head bears out the first.
	isTextTied := t == nil && g.config.Object("text_config").Text(tiedKey) == "true"
	if !g.mayBeTied() && !isTextTied {
		return "", nil
	}
	if t == nil {
		return head, nil
	}
	isEqual, err := g.startEqual(ctx, transform.Exact(embedding), transform.Exact(t))
	if !isEqual { // transformers does not tie tables that differ
		head = ""
	}
	return head, err
}

// hasHead reports whether the model may be run with an output table.
func (g *merger) hasHead() bool {
	isInUseWithHead := func(class *arch.Class) bool {
		return class.Head != "" && (class == g.architecture.Declared || class.Name == g.settings.class)
	}
	if slices.ContainsFunc(g.architecture.Classes, isInUseWithHead) {
		return true
	}
	// If the class is not known, a config that ties the tables shows that there are two.
	isTied, _ := g.tieSetting()
	isClassUnknown := g.architecture.Family == nil || !g.config.Has("architectures") && g.tables.head != ""
	isNamed := namesHead(g.settings.task) || namesHead(g.config.Text("architectures"))
	return isNamed || isTied && isClassUnknown || g.model.IsGGUF()
}

// headName returns the name of the output table, or "" if the adapted model has none.
func (g *merger) headName(stored, embedding string) string {
	changed := sortedKeys(g.changes)
	switch i := slices.IndexFunc(changed, g.tables.isHead); {
	case g.config == nil && !g.model.IsGGUF(): // nothing says that a missing one is tied
		return stored
	case i >= 0:
		return cmp.Or(stored, changed[i])
	case g.settings.isHeadless():
		return ""
	case stored != "" || !g.hasHead():
		return stored
	case g.tables.head != "":
		return g.tables.head
	}
	if found := plainEmbedding().FindStringSubmatch(embedding); found != nil {
		return found[1] + "lm_head.weight"
	}
	return "lm_head.weight"
}

// startEqual compares the first values only: tensors that were trained apart differ in all of theirs.
func (g *merger) startEqual(ctx context.Context, a, b *array.Array) (bool, error) {
	const maxBytes = 1 << 20
	var starts [2][]byte
	for i, table := range []*array.Array{a, b} {
		wide := array.Cast(table, tensor.Float32)
		var err error
		starts[i], err = g.model.Store().ReadAll(ctx, array.Range(wide, 0, min(wide.Size, maxBytes)), maxBytes)
		if err != nil {
			return false, err
		}
	}
	return slices.Equal(a.Shape, b.Shape) && bytes.Equal(starts[0], starts[1]), nil
}

// share gives each of some tied tables the changes that reach them all, and reports whether they stay equal. The first
// is the embedding.
func (g *merger) share(ctx context.Context, changes []*change) (stayEqual bool, err error) {
	embedding := changes[0]
	sharesSaved := g.settings.ensuresTying && embedding.saved != nil
	stayEqual = true
	var base *tensor.Tensor
	var from []string
	for _, c := range changes {
		if sharesSaved && c != embedding {
			c.saved = nil
			c.base = nil
		}
		if base != nil && c.base != nil && stayEqual {
			if stayEqual, err = g.startEqual(ctx, transform.Exact(base), transform.Exact(c.base)); err != nil {
				return false, err
			}
		}
		base = cmp.Or(base, c.base)
		from = append(from, c.from...)
	}
	if sharesSaved {
		base = embedding.saved
		embedding.base = nil
		embedding.saved = nil
	}
	isMirrored := len(changes) == 2 && g.mirrors(ctx, embedding, changes[1])
	for _, c := range changes {
		if c.base == nil && base != nil {
			c.base = base
			c.from = transform.AppendMissing(c.from, base.Name)
		}
		if err := shareTokens(embedding, c); err != nil {
			return false, err
		}
		stayEqual = stayEqual && c.saved == nil && (c.a == nil || isMirrored) && c.tokens == embedding.tokens
	}
	if stayEqual {
		embedding.from = from
	}
	return stayEqual || len(changes) == 1 && !g.sharesEmbedding(), nil
}

// shareTokens gives a tied table the embedding's trained tokens, unless it has others of its own.
func shareTokens(embedding, c *change) error {
	hasOthers := c.tokens != nil && c.tokenRows != nil && !slices.Equal(c.tokenRows, embedding.tokenRows)
	if embedding.tokens == nil || hasOthers {
		return nil
	}
	if c != embedding && cmp.Or(c.saved, c.a) != nil {
		return fault.Unsupported("%.200q is tied to trainable tokens, and has %.200q too", c.module, c.from[0])
	}
	c.tokens = embedding.tokens
	c.tokenRows = embedding.tokenRows
	c.from = transform.AppendMissing(c.from, embedding.tokens.Name)
	return nil
}

// mirrors reports whether a head's factors are the transposes of the embedding's, as ensure_weight_tying starts them.
// Training may have moved them apart.
func (g *merger) mirrors(ctx context.Context, embedding, head *change) bool {
	if !g.settings.ensuresTying || g.settings.isDoRA || g.settings.hasBias || embedding.a == nil || head.a == nil {
		return false
	}
	isTranspose := func(a, b *tensor.Tensor) bool {
		// After an error the tables are untied, which is right in any case.
		isEqual, _ := g.startEqual(ctx, transform.Exact(a), array.Transpose(transform.Exact(b)))
		return isEqual
	}
	return embedding.scale == head.scale && isTranspose(head.a, embedding.b) && isTranspose(head.b, embedding.a)
}

func (g *merger) untie(embedding *tensor.Tensor, head string) error {
	if !g.canUntie(embedding.Name, head) {
		return fault.Unsupported("it changes one of the tables that are tied to %.200q and not the others, "+
			"and config.json cannot untie those of this model", embedding.Name)
	}
	g.untied = map[string]*tensor.Tensor{head: embedding}
	g.setInConfig(tiedKey, false)
	g.Notes.Addf("%s changes the tied %.200q and %.200q differently, so they are untied: %s is false",
		g.adapter.Source(), embedding.Name, head, tiedKey)
	return nil
}

// canUntie reports whether a loader reads the head under that name once the config unties it, and computes as before.
func (g *merger) canUntie(embedding, head string) bool {
	switch {
	case g.config == nil:
		return true
	case g.tables.class != nil && g.tables.embedding != "":
		return g.architecture.CanUntie(g.tables.class)
	case g.sharesEmbedding() || !plainEmbedding().MatchString(embedding):
		return false
	}
	isHeadNamed := g.target(head) != nil || g.changes[head].module != ""
	return isHeadNamed || g.architecture.Family != nil || g.config.String("model_type") == ""
}
