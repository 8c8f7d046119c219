package lora

import (
	"context"
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// checkOtherTies refuses a change to one of some tied tensors that are not the embedding and the head. No key of a
// config unties only those, so the change would reach the others when the result is loaded.
func (g *merger) checkOtherTies(ctx context.Context, tables []string) error {
	sharing := g.sharedInFile()
	classes := g.tyingClasses()
	isTiedInPart := func(key string) bool { return g.config.Object(key).Text(tiedKey) == "true" }
	if !g.mayBeTied() && !slices.ContainsFunc(g.config.SubConfigs(), isTiedInPart) {
		classes = nil
	}
	for _, name := range sortedKeys(g.changes) {
		if slices.Contains(tables, name) {
			continue
		}
		others, err := g.tiedByClass(ctx, name, classes)
		if err != nil {
			return err
		}
		for _, other := range append(others, sharing[name]...) {
			if err := g.checkTie(name, other); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkTie allows a replacement that the adapter holds for every stored name, as PEFT saves trained biases.
func (g *merger) checkTie(name, other string) error {
	c, otherChange := g.changes[name], g.changes[other]
	switch {
	case c == nil:
	case c.actsOnOneModule() || g.target(other) != nil && otherChange == nil:
		return fault.Unsupported("it changes %.200q, which is tied to %.200q, and config.json cannot untie those of "+
			"this model; load the adapter with PEFT, unmerged", name, other)
	case g.target(name) == nil && g.target(other) != nil:
		delete(g.changes, name)
	}
	return nil
}

// tiedByClass returns the names, as stored if they are, of the tensors that transformers ties to this one.
func (g *merger) tiedByClass(ctx context.Context, name string, classes []*arch.Class) (tied []string, err error) {
	for _, class := range classes {
		n := g.namingOf(class)
		loaded := n.converter.Convert(name).Names[0]
		others, _ := class.TiedTo(loaded)
		if slices.Contains(others, class.Head) && g.tables.isEmbedding(name) {
			continue // followTables has found that it is not the one that the head is tied to
		}
		for _, other := range others {
			isTied := true
			if _, sources := n.find(other); sources != nil {
				other = sources[0].tensor.Name
				if t := g.target(name); t != nil { // transformers does not tie tensors that differ
					isTied, err = g.startEqual(ctx, transform.Exact(t), transform.Exact(sources[0].tensor))
				}
			}
			if err != nil {
				return nil, err
			}
			if isTied {
				tied = append(tied, other)
			}
		}
	}
	return tied, nil
}

// sharedInFile returns, for a model that transformers does not have, the names that its file shows to be one
// parameter. torch.save stores them once, and safetensors' save_model lists those that it left out in the metadata.
func (g *merger) sharedInFile() map[string][]string {
	sharing := map[string][]string{}
	if g.architecture.Family != nil {
		return sharing
	}
	link := func(a, b string) {
		sharing[a] = append(sharing[a], b)
		sharing[b] = append(sharing[b], a)
	}
	header := g.model.Header()
	if strings.HasPrefix(header.Format, "torch") {
		ties := model.FindTies(header.Tensors)
		for i := range header.Tensors {
			if first, isTied := ties.TiedTo(i); isTied {
				link(header.Tensors[i].Name, header.Tensors[first].Name)
			}
		}
	}
	for _, alias := range sortedKeys(header.Metadata) {
		kept, isText := header.Metadata[alias].(string)
		if isText && strings.Contains(alias, ".") && g.target(kept) != nil && g.target(alias) == nil {
			link(alias, kept)
		}
	}
	return sharing
}
