package lora

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/lazy"
)

// The usual names of the tensors that have a row for each token, for a model that package arch does not know.
var (
	isTopLevelHead = lazy.Matcher(
		`^(embed_out|proj_out|output_projection|vocab_projector|decoder|(cls\.predictions|lm_head)\.decoder)\.weight$`)
	isHeadBias = lazy.Matcher(
		`^(lm_head|vocab_projector|decoder|cls\.predictions)(\.decoder)?\.bias$|^final_logits_bias$`)
)

func isCommonHead(name string) bool { return isWeightOf(name, "lm_head") || isTopLevelHead(name) }

func isCommonEmbedding(name string) bool {
	return isWeightOf(name, "embed_tokens", "wte", "word_embedding", "word_embeddings", "embed_in", "tok_embeddings",
		"tokens_embed", "shared", "embeddings")
}

// isWeightOf reports whether name is the weight of one of these modules, at any depth.
// It runs for every tensor, where a regular expression without an anchor at its start is slow.
func isWeightOf(name string, modules ...string) bool {
	path, isWeight := strings.CutSuffix(name, ".weight")
	return isWeight && slices.Contains(modules, path[strings.LastIndexByte(path, '.')+1:])
}

// tables are the model's input embedding and output head, as far as more is known of them than their usual names.
type tables struct {
	// class is the one that ties them, or nil.
	class *arch.Class
	// embedding is the stored name of the input table, or "".
	embedding string
	// head is the stored name of the output table or, if it is not stored, the name that it would have.
	head string
	// aliases are the further names of the input table, such as those in an encoder and a decoder.
	aliases []string
}

func (t tables) isEmbedding(name string) bool {
	return name != t.head && (name == t.embedding || t.isAlias(name) || isCommonEmbedding(name))
}

func (t tables) isAlias(name string) bool {
	return t.class != nil && slices.ContainsFunc(t.class.Variants(name), func(variant string) bool {
		return slices.Contains(t.aliases, variant)
	})
}

func (t tables) isHead(name string) bool {
	return name != t.embedding && (name == t.head || isCommonHead(name))
}

// nameInResult returns the name for a tensor that the adapter has and the base does not store.
func (t tables) nameInResult(name string) string {
	if t.class != nil && name == t.class.Head {
		return t.head
	}
	return name
}

// tyingClasses returns the classes whose ties a loader may apply to the result.
func (g *merger) tyingClasses() (classes []*arch.Class) {
	for _, class := range g.architecture.Classes {
		isDeclared := class == g.architecture.Declared
		if class.Ties != nil && (isDeclared || g.architecture.Declared == nil || g.architecture.Declared.Ties == nil) {
			classes = append(classes, class)
		}
	}
	return classes
}

func (g *merger) findTables(trained map[string]*change, n *naming) tables {
	var withoutHead tables
	for _, class := range g.tyingClasses() {
		found := g.tablesOf(class)
		if found.embedding != "" && found.head != "" {
			return found
		}
		if withoutHead.embedding == "" {
			withoutHead = found
		}
	}
	if g.architecture.Family != nil {
		return withoutHead
	}
	return g.guessTables(trained, n)
}

func (g *merger) tablesOf(class *arch.Class) tables {
	n := g.namingOf(class)
	storedName := func(name string) string {
		if loaded, found := n.loadedName(name); found {
			return n.sources[loaded][0].tensor.Name
		}
		return ""
	}
	others, isTied := class.TiedTo(class.Embedding)
	if !isTied {
		return tables{}
	}
	found := tables{class: class}
	for _, name := range append([]string{class.Embedding}, others...) {
		if name == class.Head {
			continue
		}
		found.aliases = append(found.aliases, name)
		if found.embedding == "" {
			found.embedding = storedName(name)
		}
	}
	if !slices.Contains(others, class.Head) {
		return found
	}
	found.head = cmp.Or(storedName(class.Head), n.newHeadName(found.embedding))
	return found
}

// newHeadName returns a name for the head in the style of the checkpoint's others, which is all that some loaders know.
func (n *naming) newHeadName(embedding string) string {
	const oldPrefix = "language_model."
	old := oldPrefix + n.class.Head
	if strings.HasPrefix(embedding, oldPrefix) && n.converter.Convert(old).Names[0] == n.class.Head {
		return old
	}
	return n.class.Head
}

// guessTables finds tables with unusual names in an unknown model: by the kind of their factors, or by vocab_size.
func (g *merger) guessTables(trained map[string]*change, n *naming) (found tables) {
	var vocabulary int64
	_ = g.config.Get("vocab_size", &vocabulary) // without a number, only the factors tell
	hasEmbeddingFactors := map[*tensor.Tensor]bool{}
	for name, c := range trained {
		if _, sources := n.find(name); c.isEmbedding && sources != nil {
			hasEmbeddingFactors[sources[0].tensor] = true
		}
	}
	var embeddings, others []*tensor.Tensor
	for i := range g.model.Header().Tensors {
		switch t := &g.model.Header().Tensors[i]; {
		case len(t.Shape) != 2 || t.Shape[0] < vocabulary || isCommonHead(t.Name): // a table may be padded
		case isCommonEmbedding(t.Name):
			embeddings = slices.Insert(embeddings, 0, t)
		case hasEmbeddingFactors[t]:
			embeddings = append(embeddings, t)
		case t.Shape[0] == vocabulary:
			others = append(others, t)
		}
	}
	if embeddings == nil && (len(others) == 1 || len(others) == 2) { // a lone table, or a table and its head
		embeddings, others = others[:1], others[1:]
	}
	if embeddings == nil {
		return found
	}
	byRows := func(a, b *tensor.Tensor) int { return cmp.Compare(a.Shape[0], b.Shape[0]) }
	embedding := slices.MaxFunc(embeddings, byRows)
	found.embedding = embedding.Name
	if len(others) == 1 && slices.Equal(others[0].Shape, embedding.Shape) {
		found.head = others[0].Name
	}
	return found
}
