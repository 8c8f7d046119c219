package dcp

import (
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// A grid records which files of the safetensors form exist, by rank and group. A lost file has to be inferred: a rank
// writes no file for a group in which it has no data, and no file states the number of ranks or a tensor's full shape.
type grid struct {
	shards        []shard
	has           map[shard]bool
	ranks, groups int
}

func newGrid(shards []shard) (*grid, error) {
	g := &grid{shards: shards, has: map[shard]bool{}, groups: shards[0].groups}
	written := map[int]bool{}
	for _, s := range shards {
		if s.groups != g.groups {
			return nil, fault.Malformed("%s and %s are of different saves", shards[0], s)
		}
		g.has[s] = true
		written[s.group] = true
		g.ranks = max(g.ranks, s.rank)
	}
	for group := 1; group <= g.groups; group++ {
		if !written[group] {
			first := shard{rank: 1, group: group, groups: g.groups}
			return nil, fault.Malformed("%s is missing, and so is that file of every other rank", first)
		}
	}
	return g, nil
}

// absent returns the first few files of a group that might have been written, and are not there.
func (g *grid) absent(group int) (files []string) {
	for rank := 1; rank <= g.ranks && len(files) < 8; rank++ {
		if s := (shard{rank, group, g.groups}); !g.has[s] {
			files = append(files, s.String())
		}
	}
	return files
}

// suspects returns a suffix for an error about a tensor of that group. It names the files that may have been lost.
func (g *grid) suspects(group int) string {
	files := g.absent(group)
	if len(files) == 0 {
		files = []string{shard{g.ranks + 1, group, g.groups}.String()}
	}
	return "; the folder lacks " + names.Some(files)
}

// checkLoss looks for a lost file that left no hole in any tensor, because it held only the ends of tensors, or whole
// ones. It returns an error if the loss is certain, and otherwise adds notes.
func (g *grid) checkLoss(all map[string]*pieces, notes *model.Notes) error {
	lastRankFile := func(group int) shard { return shard{rank: g.ranks, group: group, groups: g.groups} }
	var spansAllRanks bool // whether some tensor has a piece on every rank
	var shortGroups []int  // groups that lack the last rank's file, and have a tensor with a piece on every other rank
	for _, p := range all {
		last := g.shards[p.locations[len(p.locations)-1].file]
		spansAllRanks = spansAllRanks || len(p.locations) == g.ranks
		spansAllButLast := len(p.locations) == g.ranks-1 && last.rank == g.ranks-1
		if spansAllButLast && g.ranks > 2 && !g.has[lastRankFile(last.group)] {
			shortGroups = append(shortGroups, last.group)
		}
	}
	if spansAllRanks && len(shortGroups) > 0 { // a mesh of N > 2 ranks cannot have an axis of size N-1
		missing := lastRankFile(slices.Min(shortGroups))
		return fault.Malformed("%s is missing: all other ranks have pieces of a tensor in that group", missing)
	}
	var absent []string
	for group := 1; group <= g.groups; group++ {
		absent = append(absent, g.absent(group)...)
	}
	if len(absent) > 0 {
		notes.Addf("there is no %s; that is right only where a rank had nothing to save, "+
			"and otherwise tensors are missing or cut short", names.Some(absent))
	}
	notes.Addf("the last rank that has a file is number %d; the files do not say how many there were, "+
		"and with more, tensors are missing or cut short", g.ranks)
	return nil
}
