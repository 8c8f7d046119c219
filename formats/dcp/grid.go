package dcp

import (
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// A grid is the files of the safetensors form, by rank and group. A rank writes no file for a group of which it
// has nothing, and nothing states the number of ranks or a tensor's shape, so a lost file must be inferred.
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
		g.has[s], written[s.group], g.ranks = true, true, max(g.ranks, s.rank)
	}
	for group := 1; group <= g.groups; group++ {
		if !written[group] {
			return nil, fault.Malformed("%s is missing, and so is that file of every other rank", shard{1, group, g.groups})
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

// suspects ends the error about a tensor of that group.
func (g *grid) suspects(group int) string {
	files := g.absent(group)
	if len(files) == 0 {
		files = []string{shard{g.ranks + 1, group, g.groups}.String()}
	}
	return "; the folder lacks " + names.Some(files)
}

// checkLoss looks for a lost file that left no hole, because it held the ends of tensors, or whole ones.
func (g *grid) checkLoss(all map[string]*pieces, notes *model.Notes) error {
	var onAll bool
	var onAllButLast []int // the groups of such tensors
	for _, p := range all {
		last := g.shards[p.places[len(p.places)-1].file]
		onAll = onAll || len(p.places) == g.ranks
		if len(p.places) == g.ranks-1 && last.rank == g.ranks-1 && g.ranks > 2 && !g.has[shard{g.ranks, last.group, g.groups}] {
			onAllButLast = append(onAllButLast, last.group)
		}
	}
	if onAll && len(onAllButLast) > 0 { // no mesh of N ranks has a side of N-1
		return fault.Malformed("%s is missing: all other ranks have pieces of a tensor in that group", shard{g.ranks, slices.Min(onAllButLast), g.groups})
	}
	var absent []string
	for group := 1; group <= g.groups; group++ {
		absent = append(absent, g.absent(group)...)
	}
	if len(absent) > 0 {
		notes.Addf("there is no %s; that is right only where a rank had nothing to save, and otherwise tensors are missing or cut short", names.Some(absent))
	}
	notes.Addf("the last rank that has a file is number %d; the files do not say how many there were, and with more, tensors are missing or cut short", g.ranks)
	return nil
}
