package tree

import (
	"slices"
	"strings"

	"tensorfs/internal/names"
)

// A stem has a file with each of these extensions, in the tree or in a view, so none of those names may be taken.
var claimedExtensions = [...]string{dataExtension, sidecarExtension, npyExtension}

// renameReserved renames the root's branches that have a reserved name, and keeps them sorted.
func renameReserved(branches []branch) {
	for _, name := range []string{hiddenName, indexName, metadataName} {
		if i, found := findBranch(branches, name); found {
			branches[i].name, _ = names.Free(name, 1, func(candidate string) bool {
				_, found := findBranch(branches, candidate)
				return found
			})
			sortBranches(branches)
		}
	}
}

// blockedStems holds the names that no stem may have, as a folder or a reserved
// file stands where one of its files would.
type blockedStems map[string]bool

func (blocked blockedStems) add(taken string) {
	for _, extension := range claimedExtensions {
		if name, found := strings.CutSuffix(taken, extension); found {
			blocked[name] = true
		}
	}
}

// resolveCollisions renames the stems of a folder whose names are taken. They come in the order that split gives.
func (b builder) resolveCollisions(folder Node, here []uint32, branches []branch) {
	blocked := blockedStems{}
	for _, file := range b.fixedFiles(folder) {
		blocked.add(file.name)
	}
	for _, branch := range branches {
		blocked.add(branch.name)
	}
	// A renamed stem keeps its old name as a prefix, which head returns, so here stays sorted by head.
	taken := func(name string) bool {
		_, wanted := slices.BinarySearchFunc(here, name,
			func(id uint32, name string) int { return strings.Compare(b.stems[id].head(), name) })
		return wanted || blocked[name]
	}
	// This goes backwards, because a tensor "a.bin" that has parts gets a folder, which forces "a" to be renamed.
	for end := len(here); end > 0; {
		start, name := end-1, b.stems[here[end-1]].name
		for start > 0 && b.stems[here[start-1]].name == name {
			start--
		}
		_, isReserved := b.reserved(folder, name)
		free, number := !blocked[name], 1
		for _, id := range here[start:end] {
			hasParts := b.hasParts(id)
			if !free || hasParts && isReserved {
				b.stems[id].name, number = names.Free(name, number, taken)
				b.stems[id].rank = changed
				continue
			}
			free = false
			if hasParts {
				blocked.add(name)
			}
		}
		end = start
	}
}
