package convert

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
)

// A Part is one of Count shares of a conversion, counted from 1. The zero value is all of it.
//
// Parts share nothing but the folder. They only add files to it, and refuse one that holds a file of another
// conversion. See [peers] for how a part tells.
type Part struct{ Number, Count int }

func (p Part) String() string {
	if p.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", p.Number, p.Count)
}

// A share sorts the outputs of a whole conversion for one part.
type share struct {
	missing []output // its own, to be written
	present []output // its own, left by an earlier try
	others  []output // those of the other parts, and the old files that a single run would remove
}

func (p Part) share(outputs []output) (s share) {
	var shards, own []output
	for _, out := range lastChanges(outputs) {
		switch {
		case out.shard != nil:
			shards = append(shards, out)
		case out.isFolder || p.Number == 1 && !out.isRemoval():
			own = append(own, out)
		default:
			s.others = append(s.others, out)
		}
	}
	ownShards, otherShards := p.deal(shards)
	s.others = append(s.others, otherShards...)
	// The first part has a shard, and writes that last. So a full set of shards has all else beside it.
	for _, out := range append(own, ownShards...) {
		if exists(out) {
			s.present = append(s.present, out)
		} else {
			s.missing = append(s.missing, out)
		}
	}
	return s
}

// lastChanges keeps the last change to each path.
func lastChanges(outputs []output) (last []output) {
	seen := map[string]bool{}
	for _, out := range slices.Backward(outputs) {
		if !seen[out.path] {
			seen[out.path] = true
			last = append(last, out)
		}
	}
	slices.Reverse(last)
	return last
}

// deal gives out the shards, the largest first, each to the part that has the fewest bytes so far.
func (p Part) deal(shards []output) (own, others []output) {
	slices.SortStableFunc(shards, func(a, b output) int { return cmp.Compare(b.size, a.size) })
	loads := make([]int64, min(p.Count, len(shards)))
	for _, shard := range shards {
		lightest := slices.Index(loads, slices.Min(loads))
		loads[lightest] += shard.size
		if lightest+1 == p.Number {
			own = append(own, shard)
		} else {
			others = append(others, shard)
		}
	}
	slices.SortFunc(own, func(a, b output) int { return names.Compare(a.path, b.path) })
	return own, others
}

// writePart adds the part's files to the folder, and returns the number of their tensors.
func (j *job) writePart(outputs []output) (tensors int, err error) {
	s := j.options.Part.share(outputs)
	if err := checkSizes(slices.Concat(s.present, s.others)); err != nil {
		return 0, err
	}
	own := slices.Concat(s.present, s.missing)
	if !slices.ContainsFunc(own, output.isShard) {
		return 0, nil
	}
	j.advance = j.options.Progress.Counter(sizeOf(own))
	if err := j.compareFiles(s.present); err != nil {
		return 0, err
	}
	return len(tensorsOf(own)), j.addFiles(s)
}

// addFiles writes the missing files of a share. Other parts may publish theirs at any moment,
// so it checks those before writing, before publishing and once more after.
// Of two parts that publish at once, at least one sees the other.
func (j *job) addFiles(s share) error {
	batch, err := j.startBatch(s.missing)
	if err != nil {
		return err
	}
	defer batch.Close()
	peers, err := j.newPeers(s.others)
	if err != nil {
		return err
	}
	if len(s.missing) == 0 { // an earlier try may have been killed just before its last step
		return peers.finish()
	}
	if err := peers.check(); err != nil {
		return err
	}
	drafts, err := j.writeDrafts(batch, s.missing, tensorsOf(s.missing))
	if err != nil {
		return err
	}
	if err := peers.check(); err != nil {
		return err
	}
	if err := peers.record(s.missing); err != nil {
		return err
	}
	published, err := publish(s.missing, drafts, false)
	if err == nil {
		err = peers.finish()
	}
	if err != nil {
		peers.forget(s.missing)
		withdraw(s.missing[:published])
	}
	return err
}

// withdraw removes the files that a part has just added, the shards first.
func withdraw(outputs []output) {
	for _, out := range slices.Backward(outputs) {
		if !out.isFolder {
			_ = os.Remove(out.path) // the caller has a better error to give
		}
	}
}

// tensorsOf returns the tensors in the shards among outputs, sorted by name.
func tensorsOf(outputs []output) (tensors []tensor.Tensor) {
	for _, out := range outputs {
		if out.isShard() {
			for _, member := range out.shard.Members {
				tensors = append(tensors, *member.Source)
			}
		}
	}
	names.Sort(tensors)
	return tensors
}
