package convert

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/view"
)

// A disk shares a tensor's blocks only if the tensor has the same phase in both files. Its phase is its
// offset modulo the block size. Safetensors allows no gaps, so all that can be chosen is the length of the header and
// the order of the tensors.

// minGain is how many more bytes a layout must share to be preferred to a plainer one.
const minGain = 8 << 20

// A located member knows where the source stores it. Its shift is how far it moves the phase of what follows.
type located struct {
	view.Member
	origin
}

func (p *located) phase() int { return int(p.offset % blockSize) }
func (p *located) shift() int { return int(p.Size() % blockSize) }

// layOut makes a file of members. It goes by headers alone, so every machine and every part finds the same.
func (j *job) layOut(members []view.Member, metadata map[string]string, alignment int) (*view.Safetensors, error) {
	plain, err := view.LayOut(members, metadata, alignment)
	if err != nil || plain.Size < minGain {
		return plain, err
	}
	order := make([]located, len(members))
	for i := range members {
		order[i] = located{Member: members[i], origin: originOf(members[i].Array())}
	}
	unit := int64(view.Compact)
	if j.isPatch {
		unit = alignmentOf(order)
	}
	stored := slices.SortedStableFunc(slices.Values(order), compareOrigins)
	var best []located
	var start int
	mostShared := sharedByStart(order, 1)[len(plain.Header)%blockSize]
	for _, candidate := range [][]located{order, stored, chain(stored)} {
		shared := sharedByStart(candidate, unit)
		if top := slices.Max(shared); top >= mostShared+minGain {
			best = candidate
			start = slices.Index(shared, top)
			mostShared = top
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
func compareOrigins(a, b located) int {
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
func alignmentOf(all []located) int64 {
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
func sharedByStart(order []located, unit int64) []int64 {
	shared := make([]int64, blockSize)
	var at int64 // the offset in the data
	for i := range order {
		p := &order[i]
		start := (p.offset - at) & (blockSize - 1)
		if at%min(p.Alignment(), unit) != 0 {
			return make([]int64, blockSize)
		} else if p.file != nil && start%unit == 0 {
			shared[start] += p.Size()
		}
		at += p.Size()
	}
	return shared
}

// chain orders a model in which a tensor has gone or grown, and so has shifted all that follow. It lays out the large
// tensors of one phase, then adds small ones until the offset has the phase of further large ones, and so on.
func chain(stored []located) (order []located) {
	var large, small [blockSize][]located // by phase, and by shift
	var rest []located
	at := -1                                    // the phase at which the next tensor starts
	for _, p := range slices.Backward(stored) { // they are taken from the end
		switch {
		case p.shift()%view.Compact != 0:
			rest = append(rest, p)
		case p.file != nil && p.Size() >= minRun:
			large[p.phase()] = append(large[p.phase()], p)
			at = p.phase()
		default:
			small[p.shift()] = append(small[p.shift()], p)
		}
	}
	take := func(from *[]located) {
		p := (*from)[len(*from)-1]
		*from = (*from)[:len(*from)-1]
		order = append(order, p)
		at = (at + p.shift()) % blockSize
	}
	for phase := range large { // those that stay in their phase go first
		slices.SortStableFunc(large[phase], func(a, b located) int { return min(b.shift(), 1) - min(a.shift(), 1) })
	}
	for at >= 0 && len(large[at]) > 0 {
		take(&large[at])
		for _, shift := range bridge(at, &large, &small) {
			take(&small[shift])
		}
	}
	rest = slices.Concat(rest, slices.Concat(large[:]...), slices.Concat(small[:]...))
	slices.SortFunc(rest, func(a, b located) int { return stheader.Compare(&a.Record, &b.Record) })
	return append(order, rest...)
}

// bridge returns the shifts of some small tensors that lead from a phase to one with large tensors, if any do.
// It is a subset-sum search modulo the block size.
func bridge(from int, large, small *[blockSize][]located) (shifts []int) {
	if len(large[from]) > 0 {
		return nil
	}
	reached := []int{from}
	lastShift := map[int]int{from: 0} // the shift by which each phase was reached
	for shift := 1; shift < blockSize; shift++ {
		tried := 0 // how many of reached an earlier tensor with this shift has been added to
		for range small[shift] {
			fresh := reached[tried:]
			tried = len(reached)
			for _, phase := range fresh {
				to := (phase + shift) % blockSize
				if _, isReached := lastShift[to]; isReached {
					continue
				}
				reached = append(reached, to)
				lastShift[to] = shift
				if len(large[to]) > 0 {
					for ; to != from; to = (to - lastShift[to] + blockSize) % blockSize {
						shifts = append(shifts, lastShift[to])
					}
					return shifts
				}
			}
		}
	}
	return nil
}

// sourceShards groups members as the source's files do, whose phases seldom fit together.
// An added tensor goes with the one before it.
// It returns nil for a source of one file, or if a group has outgrown the limit.
func sourceShards(members []view.Member, limit int64) (shards [][]view.Member) {
	numbers := map[tensor.File]int{}
	number := 0
	shards = make([][]view.Member, 1)
	for i := range members {
		if file := originOf(members[i].Array()).file; file != nil {
			if _, isKnown := numbers[file]; !isKnown {
				numbers[file] = len(numbers)
			}
			number = numbers[file]
			if number == len(shards) {
				shards = append(shards, nil)
			}
		}
		shards[number] = append(shards[number], members[i])
	}
	isTooLarge := func(shard []view.Member) bool { return len(view.Split(shard, limit)) > 1 }
	if len(shards) == 1 || slices.ContainsFunc(shards, isTooLarge) {
		return nil
	}
	return shards
}
