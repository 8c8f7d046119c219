package hdf5

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	maxSoftLinks = 16  // followed for one name, as in the HDF5 library
	nameCost     = 256 // about the memory of a listed tensor
)

// object is a group, a dataset or a committed datatype. It is read once, however many names it has.
type object struct {
	isGroup    bool
	links      []link
	parts      []tensor.Part // of a dataset
	attributes map[string]any
	cost       uint64 // what each further name of the object charges to the budget, for repeating its attributes
}

func (r *reader) object(address uint64) (*object, error) {
	if o := r.objects[address]; o != nil {
		return o, nil
	}
	h, err := r.header(address)
	if err != nil {
		return nil, err
	}
	o, before := &object{}, r.spent
	if o.attributes, err = r.attributes(h); err != nil {
		return nil, err
	}
	o.cost = r.spent - before
	switch {
	case h.find(symbolTableMessage) != nil || h.find(linkInfoMessage) != nil:
		o.isGroup = true
		o.links, err = r.links(h)
	case h.find(layoutMessage) != nil || h.find(dataspaceMessage) != nil:
		o.parts, err = r.dataset(h, o.attributes)
	case h.find(datatypeMessage) == nil:
		err = fault.Malformed("the object at address %d is no group, dataset or datatype", address)
	}
	r.objects[address] = o
	return o, err
}

// walker adds every path through the groups to the model, as a tensor or as metadata.
type walker struct {
	*reader
	model     *tensor.Model
	root      *object
	ancestors map[*object]string // the groups being listed, with their paths
	listed    map[*object]bool
}

func list(r *reader, rootAddress uint64, model *tensor.Model) error {
	root, err := r.object(rootAddress)
	if err != nil {
		return fmt.Errorf("the root group: %w", err)
	}
	if !root.isGroup {
		return fault.Malformed("its root is no group")
	}
	maps.Copy(model.Metadata, root.attributes)
	w := walker{reader: r, model: model, root: root, ancestors: map[*object]string{}, listed: map[*object]bool{}}
	return w.group(root, "")
}

// group lists what a group holds. Its prefix is empty or ends in a slash.
func (w *walker) group(group *object, prefix string) error {
	if err := limit.Nesting.Check(uint64(len(w.ancestors))); err != nil {
		return err
	}
	w.ancestors[group] = prefix
	defer delete(w.ancestors, group)
	for i, entry := range group.links {
		if i > 0 && entry.name == group.links[i-1].name {
			return fault.Malformed("a group has the name %.100q twice", entry.name)
		}
		path := prefix + entry.name
		if err := limit.NameBytes.Check(uint64(len(path))); err != nil {
			return err
		}
		hops := 0
		o, err := w.follow(group, entry, &hops)
		if err != nil {
			return fmt.Errorf("%.100q: %w", path, err)
		}
		if err := w.add(path, o); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) add(path string, o *object) error {
	cost := nameCost + uint64(len(path))
	if len(o.attributes) > 0 {
		if w.listed[o] {
			cost += o.cost
		}
		w.listed[o] = true
	}
	if err := w.spend(cost); err != nil {
		return err
	}
	if o.parts != nil {
		w.model.Tensors = append(w.model.Tensors, tensor.Tensor{
			Name: path, DType: o.parts[0].DType, Shape: o.parts[0].Shape,
			Layout: tensor.Dense, Attributes: o.attributes, Parts: slices.Clone(o.parts),
		})
		return nil
	}
	if prefix, isCycle := w.ancestors[o]; isCycle {
		addMetadata(w.model, path, map[string]any{"link": "/" + strings.TrimSuffix(prefix, "/")})
		return w.spend(uint64(len(prefix)))
	}
	if len(o.attributes) > 0 {
		addMetadata(w.model, path, o.attributes)
	}
	if o.isGroup {
		return w.group(o, path+"/")
	}
	return nil
}

// addMetadata sets a key. If that is taken, for example by an attribute of the root, it prepends slashes.
func addMetadata(model *tensor.Model, key string, value any) {
	for {
		if _, taken := model.Metadata[key]; !taken {
			model.Metadata[key] = value
			return
		}
		key = "/" + key
	}
}

// follow returns the object that an entry of group names. A link that leads to
// nothing in this file gives a dataset that cannot be read, and says why.
func (w *walker) follow(group *object, entry link, hops *int) (*object, error) {
	switch {
	case entry.kind == hardLink:
		return w.object(entry.address)
	case entry.kind != softLink:
		return unreadableLink("it is a link to %s, which is not followed", entry.target), nil
	case *hops == maxSoftLinks:
		return unreadableLink("it leads through more than %d soft links", maxSoftLinks), nil
	}
	*hops++
	if err := w.spend(uint64(len(entry.target))); err != nil {
		return nil, err
	}
	at := group
	if strings.HasPrefix(entry.target, "/") {
		at = w.root
	}
	for name := range strings.SplitSeq(entry.target, "/") {
		if name == "" || name == "." {
			continue
		}
		i, found := slices.BinarySearchFunc(at.links, name, func(l link, name string) int {
			return strings.Compare(l.name, name)
		})
		if !found {
			return unreadableLink("it is a soft link to %.200q, which is not in this file", entry.target), nil
		}
		var err error
		if at, err = w.follow(at, at.links[i], hops); err != nil {
			return nil, err
		}
	}
	return at, nil
}

func unreadableLink(format string, args ...any) *object {
	return &object{parts: []tensor.Part{{DType: tensor.Unknown("link"), Err: fault.Unsupported(format, args...)}}}
}
