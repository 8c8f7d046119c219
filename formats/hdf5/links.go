package hdf5

import (
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

// link is one entry of a group.
type link struct {
	name    string
	kind    uint64
	address uint64 // of a hard link's object
	target  string // a soft link's path; for other kinds, a description of the target for error messages
}

const (
	hardLink     = 0
	softLink     = 1
	externalLink = 64
)

// Flags of a link message.
const (
	linkHasOrder   = 0x04
	linkHasKind    = 0x08
	linkHasCharset = 0x10
)

// links returns a group's entries, sorted by name.
func (r *reader) links(h header) (links []link, err error) {
	add := func(body []byte) error {
		entry, err := parseLink(r.fields("link message", body))
		links = append(links, entry)
		return err
	}
	for _, m := range h {
		switch m.kind {
		case linkMessage:
			err = add(m.body)
		case symbolTableMessage:
			var old []link
			old, err = r.symbolTable(r.fields("symbol table message", m.body))
			links = append(links, old...)
		}
		if err != nil {
			return nil, err
		}
	}
	err = r.denseStorage(h.find(linkInfoMessage), 8, linkNameTree, func(heap *fractalHeap, record *field.Reader) error {
		record.Take(4) // the name's hash
		body, err := heap.object(record.Take(record.Left()))
		if err != nil {
			return err
		}
		return add(body)
	})
	slices.SortStableFunc(links, func(x, y link) int { return strings.Compare(x.name, y.name) })
	return links, err
}

func parseLink(f *field.Reader) (entry link, err error) {
	if _, err := f.Version(1, 1); err != nil {
		return entry, err
	}
	flags := f.Uint(1)
	if flags&linkHasKind != 0 {
		entry.kind = f.Uint(1)
	}
	f.SkipIf(flags&linkHasOrder != 0, 8)
	f.SkipIf(flags&linkHasCharset != 0, 1)
	entry.name = string(f.Bytes(f.Uint(1 << (flags & 3))))
	switch entry.kind {
	case hardLink:
		entry.address = f.Address()
	case softLink:
		entry.target = string(f.Bytes(f.Uint(2)))
	case externalLink:
		f.Take(3) // length and version
		file, path := f.Name(false), f.Name(false)
		entry.target = fmt.Sprintf("%.200q in the file %.200q", path, file)
	default:
		entry.target = fmt.Sprintf("a place of the user-defined kind %d", entry.kind)
	}
	return entry, f.Err()
}

// symbolTable is a group of the old kind: a B-tree of symbol nodes, with names in a local heap.
type symbolTable struct {
	*reader
	names []byte
	seen  map[uint64]bool
	found []link
}

func (r *reader) symbolTable(f *field.Reader) ([]link, error) {
	tree, heap := f.Address(), f.Address()
	if err := f.Err(); err != nil {
		return nil, err
	}
	f, err := r.readSigned("local heap", "HEAP\x00", heap, uint64(8+2*r.lengthSize+r.offsetSize))
	if err != nil {
		return nil, err
	}
	f.Take(3)
	size, _, address := f.Length(), f.Length(), f.Address()
	if f, err = r.read("local heap", address, size); err != nil {
		return nil, err
	}
	table := symbolTable{reader: r, names: f.Data, seen: map[uint64]bool{}}
	const anyLevel = 256
	err = table.treeNode(tree, anyLevel)
	return table.found, err
}

// node reads a B-tree node or a symbol node. Both start with a signature, a level byte and a count. After prefix more
// bytes come that many entries of entrySize bytes.
func (t *symbolTable) node(
	what, signature string, address uint64, prefix, entrySize int,
) (level uint64, entries *field.Reader, err error) {
	const headSize = 8
	if t.seen[address] {
		return 0, nil, fault.Malformed("a group's B-tree has a cycle, or uses the node at address %d twice", address)
	}
	t.seen[address] = true
	f, err := t.readSigned(what, signature, address, headSize)
	if err != nil {
		return 0, nil, err
	}
	level = f.Uint(1)
	entries, err = t.read(what, address+uint64(headSize+prefix), f.Uint(2)*uint64(entrySize))
	return level, entries, err
}

func (t *symbolTable) treeNode(address, parentLevel uint64) error {
	level, entries, err := t.node("group B-tree node", "TREE\x00", address, 2*t.offsetSize, t.lengthSize+t.offsetSize)
	if err == nil && level >= parentLevel {
		return fault.Malformed("the group B-tree node at address %d is not below its parent", address)
	}
	for err == nil && entries.Left() > 0 {
		if _, child := entries.Length(), entries.Address(); level > 0 {
			err = t.treeNode(child, level)
		} else {
			err = t.symbolNode(child)
		}
	}
	return err
}

func (t *symbolTable) symbolNode(address uint64) error {
	const cachedSoftLink = 2
	_, entries, err := t.node("symbol node", "SNOD\x01", address, 0, t.lengthSize+t.offsetSize+24)
	for err == nil && entries.Left() > 0 {
		name := entries.Length()
		entry := link{address: entries.Address()}
		cached := entries.Uint(4)
		entries.Take(4)
		target := entries.Uint(4)
		entries.Take(12)
		if entry.name, err = t.text(name); err == nil && cached == cachedSoftLink {
			entry.kind = softLink
			entry.target, err = t.text(target)
		}
		t.found = append(t.found, entry)
	}
	return err
}

func (t *symbolTable) text(offset uint64) (string, error) {
	f := t.fields("local heap", t.names)
	f.Bytes(offset)
	text := f.Name(false)
	if err := f.Err(); err != nil {
		return "", err
	}
	return text, t.spend(uint64(len(text)))
}
