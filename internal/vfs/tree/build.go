package tree

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// A builder fills a Tree from the top down. In each folder it sorts the stems
// by their next segment, keeps those that end there and hands the others on.
// Its sorts are stable, which makes them nearly linear on sorted names.
type builder struct {
	*Tree
	naming naming
	paths  []string // in place of the tensors' names, or nil
}

// A branch is a folder to be made, with the stems in and below it.
type branch struct {
	name  string
	stems []uint32
}

func (b builder) build() {
	b.collectParts()
	b.nameStems()
	b.listing = make([]uint32, 0, len(b.stems))
	b.folders = append(make([]folder, 0, b.estimateFolders()), folder{name: "."}, folder{name: hiddenName})
	b.fill(rootFolder, span{0, uint32(len(b.model.Tensors))}.all())
}

// all lists the indexes in the span.
func (s span) all() []uint32 {
	ids := make([]uint32, s.end-s.start)
	for i := range ids {
		ids[i] = s.start + uint32(i)
	}
	return ids
}

func (b builder) collectParts() {
	for id := range uint32(len(b.model.Tensors)) {
		if !b.hasParts(id) {
			continue
		}
		parts, first := b.model.Tensors[id].Parts, len(b.parts)
		for i := range parts {
			b.parts = append(b.parts, partRef{id, uint32(i)})
		}
		slices.SortStableFunc(b.parts[first:], func(x, y partRef) int {
			return strings.Compare(parts[x.part].Name, parts[y.part].Name)
		})
	}
}

func (b builder) nameStems() {
	b.stems = make([]stem, len(b.model.Tensors)+len(b.parts))
	for id := range uint32(len(b.model.Tensors)) {
		maxLength := maxPath
		if b.hasParts(id) {
			for _, part := range b.partStems(id).all() {
				name, s := b.partOf(part).Name, &b.stems[part]
				s.name = segment(name)
				if s.name != name {
					s.rank = changed
				}
				maxLength = min(maxLength, maxPath-len("/")-len(s.name))
			}
		}
		name := b.model.Tensors[id].Name
		if b.paths != nil {
			name = b.paths[id]
		}
		b.stems[id].name, b.stems[id].rank = b.naming.path(name, maxLength)
	}
}

// estimateFolders lets the table of folders be allocated once. The paths are sorted, so each
// separator after the prefix that a path shares with the previous one starts a new folder.
func (b builder) estimateFolders() int {
	count, last := hiddenFolder+1, ""
	for id := range uint32(len(b.model.Tensors)) {
		path, shared := b.stems[id].name, 0
		for shared < min(len(path), len(last)) && path[shared] == last[shared] {
			shared++
		}
		for _, c := range path[shared:] {
			if b.naming.isSeparator(c) {
				count++
			}
		}
		if b.hasParts(id) {
			count++
		}
		last = path
	}
	return count
}

func (s *stem) head() string   { return s.name[:s.headLength] }
func (s *stem) isDeeper() bool { return int(s.headLength) < len(s.name) }

// fill lays out the stems in and below a folder.
func (b builder) fill(id uint32, stems []uint32) {
	here, branches := b.split(stems)
	if id == rootFolder {
		renameReserved(branches)
	}
	b.resolveCollisions(newNode(id, tagFolder), here, branches)
	withParts := b.list(id, here)
	branches = b.addPartFolders(branches, withParts)

	first := uint32(len(b.folders))
	for _, branch := range branches {
		b.folders = append(b.folders, folder{name: branch.name, parent: id})
	}
	b.folders[id].subfolders = span{first, uint32(len(b.folders))}
	for i, branch := range branches {
		b.fill(first+uint32(i), branch.stems)
	}
}

// split returns the stems that end in this folder, sorted by name and then by rank.
// It groups the others into branches by their next segment, and removes that segment from their names.
func (b builder) split(stems []uint32) (here []uint32, branches []branch) {
	for _, id := range stems {
		s := &b.stems[id]
		if b.isPart(id) {
			s.headLength = uint8(len(s.name))
		} else {
			s.headLength = uint8(b.naming.headLength(s.name))
		}
	}
	slices.SortStableFunc(stems, func(x, y uint32) int {
		sx, sy := &b.stems[x], &b.stems[y]
		if sx.isDeeper() != sy.isDeeper() {
			return falseFirst(sx.isDeeper())
		}
		if order := strings.Compare(sx.head(), sy.head()); order != 0 || sx.isDeeper() {
			return order
		}
		return cmp.Or(cmp.Compare(sx.rank, sy.rank), cmp.Compare(b.refOf(x).tensor, b.refOf(y).tensor))
	})
	count := sort.Search(len(stems), func(i int) bool { return b.stems[stems[i]].isDeeper() })
	for deeper := stems[count:]; len(deeper) > 0; {
		name, n := b.stems[deeper[0]].head(), 0
		for ; n < len(deeper) && b.stems[deeper[n]].head() == name; n++ {
			s := &b.stems[deeper[n]]
			s.name = s.name[len(name)+1:]
		}
		branches = append(branches, branch{name, deeper[:n]})
		deeper = deeper[n:]
	}
	return stems[:count], branches
}

// falseFirst orders two booleans that differ, given the first of them.
func falseFirst(first bool) int {
	if first {
		return 1
	}
	return -1
}

// list records the stems of a folder, and returns those that have parts.
func (b builder) list(id uint32, here []uint32) []uint32 {
	slices.SortStableFunc(here, func(x, y uint32) int {
		if b.hasParts(x) != b.hasParts(y) {
			return falseFirst(b.hasParts(x))
		}
		return strings.Compare(b.stems[x].name, b.stems[y].name)
	})
	for _, stem := range here {
		b.stems[stem].folder = id
	}
	withData := sort.Search(len(here), func(i int) bool { return b.hasParts(here[i]) })
	f := &b.folders[id]
	f.firstStem, f.withData, f.withParts = uint32(len(b.listing)), uint32(withData), uint32(len(here)-withData)
	b.listing = append(b.listing, here...)
	return here[withData:]
}

// addPartFolders adds a folder for the parts of each owner, which is a tensor that has parts. If a
// folder of that name exists, the parts join it. It returns the branches sorted by name.
func (b builder) addPartFolders(branches []branch, owners []uint32) []branch {
	existing := len(branches)
	branches = slices.Grow(branches, len(owners))
	for _, owner := range owners {
		parts := b.partStems(owner).all()
		for _, part := range parts {
			b.stems[part].rank = max(b.stems[part].rank, b.stems[owner].rank)
		}
		name := b.stems[owner].name
		if i, found := findBranch(branches[:existing], name); found {
			branches[i].stems = slices.Concat(branches[i].stems, parts)
		} else {
			branches = append(branches, branch{name, parts})
		}
	}
	sortBranches(branches)
	return branches
}

func sortBranches(branches []branch) {
	slices.SortFunc(branches, func(x, y branch) int { return strings.Compare(x.name, y.name) })
}

func findBranch(sorted []branch, name string) (int, bool) {
	compare := func(b branch, name string) int { return strings.Compare(b.name, name) }
	return slices.BinarySearchFunc(sorted, name, compare)
}
