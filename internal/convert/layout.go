package convert

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/view"
)

// A disk shares a tensor's blocks only if the tensor has the same phase, its offset modulo the block size, in both files.
// Safetensors allows no gaps, so all that can be chosen is the length of the header and the order of the tensors.

// leastGain is how many more bytes a layout must share to be preferred to a plainer one.
const leastGain = 8 << 20

// A placed member knows where the source stores it. Its step is how far it moves the phase of what follows.
type placed struct {
	view.Member
	origin
}

func (p *placed) phase() int { return int(p.offset % blockSize) }
func (p *placed) step() int  { return int(p.Size() % blockSize) }

// layOut makes a file of members. It goes by headers alone, so every machine and every part finds the same.
func (j *job) layOut(members []view.Member, metadata map[string]string, alignment int) (*view.Safetensors, error) {
	plain, err := view.LayOut(members, metadata, alignment)
	if err != nil || plain.Size < leastGain {
		return plain, err
	}
	order, unit := make([]placed, len(members)), int64(view.Compact)
	for i := range members {
		order[i] = placed{members[i], originOf(members[i].Array())}
	}
	if j.isPatch {
		unit = alignmentOf(order)
	}
	stored := slices.SortedStableFunc(slices.Values(order), compareOrigins)
	best, start, most := []placed(nil), 0, sharedByStart(order, 1)[len(plain.Header)%blockSize]
	for _, candidate := range [][]placed{order, stored, chain(stored)} {
		shared := sharedByStart(candidate, unit)
		if top := slices.Max(shared); top >= most+leastGain {
			best, start, most = candidate, slices.Index(shared, top), top
		}
	}
	if best == nil {
		return plain, nil
	}
	for i := range best {
		members[i] = best[i].Member
	}
	return view.LayOutInOrder(members, metadata, blockSize, start)
}

// compareOrigins gives the source's order, with what has no origin last.
func compareOrigins(a, b placed) int {
	switch {
	case a.file != nil && b.file != nil:
		return cmp.Or(strings.Compare(a.file.Name(), b.file.Name()), cmp.Compare(a.offset, b.offset))
	case a.file != nil:
		return -1
	case b.file != nil:
		return 1
	}
	return 0
}

// alignmentOf returns the alignment of the widest type, or 1 if the source stores any tensor unaligned.
func alignmentOf(all []placed) int64 {
	widest := int64(1)
	for i := range all {
		if all[i].offset%all[i].Alignment() != 0 {
			return 1
		}
		widest = max(widest, all[i].Alignment())
	}
	return widest
}

// sharedByStart returns, for each phase at which the data may start, how many bytes then keep theirs.
// The data must start at a multiple of unit, and each tensor be aligned to its type as far as that allows.
func sharedByStart(order []placed, unit int64) []int64 {
	shared, at := make([]int64, blockSize), int64(0)
	for i := range order {
		p, start := &order[i], (order[i].offset-at)&(blockSize-1)
		if at%min(p.Alignment(), unit) != 0 {
			return make([]int64, blockSize)
		} else if p.file != nil && start%unit == 0 {
			shared[start] += p.Size()
		}
		at += p.Size()
	}
	return shared
}

// chain is for a model in which a tensor has gone or grown, and so shifted all that follow. It takes the large
// tensors phase by phase, and gets from one phase to the next with small ones.
func chain(stored []placed) (order []placed) {
	var large, small [blockSize][]placed // by phase, and by step
	var rest []placed
	at := -1
	for _, p := range slices.Backward(stored) { // they are taken from the end
		switch {
		case p.step()%view.Compact != 0:
			rest = append(rest, p)
		case p.file != nil && p.Size() >= leastRun:
			large[p.phase()], at = append(large[p.phase()], p), p.phase()
		default:
			small[p.step()] = append(small[p.step()], p)
		}
	}
	take := func(from *[]placed) {
		p := (*from)[len(*from)-1]
		order, *from, at = append(order, p), (*from)[:len(*from)-1], (at+p.step())%blockSize
	}
	for phase := range large { // those that stay in their phase go first
		slices.SortStableFunc(large[phase], func(a, b placed) int { return min(b.step(), 1) - min(a.step(), 1) })
	}
	for at >= 0 && len(large[at]) > 0 {
		take(&large[at])
		for _, step := range bridge(at, &large, &small) {
			take(&small[step])
		}
	}
	rest = slices.Concat(rest, slices.Concat(large[:]...), slices.Concat(small[:]...))
	slices.SortFunc(rest, func(a, b placed) int { return stheader.Compare(&a.Entry, &b.Entry) })
	return append(order, rest...)
}

// bridge returns the steps of some small tensors that lead from a phase to one with large tensors, if any do.
func bridge(from int, large, small *[blockSize][]placed) (steps []int) {
	if len(large[from]) > 0 {
		return nil
	}
	reached, lastStep := []int{from}, map[int]int{from: 0}
	for step := 1; step < blockSize; step++ {
		tried := 0 // of reached, with an earlier tensor of this step
		for range small[step] {
			fresh := reached[tried:]
			tried = len(reached)
			for _, phase := range fresh {
				to := (phase + step) % blockSize
				if _, isReached := lastStep[to]; isReached {
					continue
				}
				if reached, lastStep[to] = append(reached, to), step; len(large[to]) > 0 {
					for ; to != from; to = (to - lastStep[to] + blockSize) % blockSize {
						steps = append(steps, lastStep[to])
					}
					return steps
				}
			}
		}
	}
	return nil
}

// sourceShards groups members as the source's files do, whose phases seldom fit together. An added tensor goes with the one before it.
// It returns nil for a source of one file, or if a group has outgrown the limit.
func sourceShards(members []view.Member, limit int64) (shards [][]view.Member) {
	numbers, number := map[tensor.File]int{}, 0
	shards = make([][]view.Member, 1)
	for i := range members {
		if file := originOf(members[i].Array()).file; file != nil {
			if _, isKnown := numbers[file]; !isKnown {
				numbers[file] = len(numbers)
			}
			if number = numbers[file]; number == len(shards) {
				shards = append(shards, nil)
			}
		}
		shards[number] = append(shards[number], members[i])
	}
	if len(shards) == 1 || slices.ContainsFunc(shards, func(shard []view.Member) bool { return len(split(shard, limit)) > 1 }) {
		return nil
	}
	return shards
}
