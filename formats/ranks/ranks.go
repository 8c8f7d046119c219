// Package ranks reads a state dict that each rank saved to its own file with torch.save, as verl does. The values are
// DTensors, ShardedTensors or plain tensors. There is no index: only these objects record where each piece belongs.
package ranks

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
)

var fileName = lazy.Regexp(`^model_world_size_([1-9]\d{0,8})_rank_(0|[1-9]\d{0,8})\.pt$`)

func isRankFile(name string) bool { return fileName().MatchString(name) }

func nameOf(world, rank int) string {
	return fmt.Sprintf("model_world_size_%d_rank_%d.pt", world, rank)
}

// Kind describes a folder of model_world_size_N_rank_R.pt files.
var Kind = &training.Kind{
	Name:          "a checkpoint of per-rank files",
	Marks:         isRankFile,
	HasTorchFiles: true,
	Probes: func() (probes []string) {
		for _, world := range []int{1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256, 512, 1024} {
			probes = append(probes, nameOf(world, 0))
		}
		return probes
	}(),
	Read: read,
}

// rankFiles returns the names that the folder must hold.
func rankFiles(files []string) (all []string, _ error) {
	files = slices.DeleteFunc(slices.Clone(files), func(name string) bool { return !isRankFile(name) })
	world, _ := strconv.Atoi(fileName().FindStringSubmatch(files[0])[1])
	for _, name := range files {
		match := fileName().FindStringSubmatch(name)
		if rank, _ := strconv.Atoi(match[2]); match[1] != strconv.Itoa(world) {
			return nil, fault.Malformed("it holds saves of several world sizes, such as %s and %s; "+
				"move one of them away", files[0], name)
		} else if rank >= world {
			return nil, fault.Malformed("%s is of a rank that its world does not have", name)
		}
	}
	if err := training.Ranks.Check(uint64(world)); err != nil {
		return nil, err
	}
	for rank := range world {
		all = append(all, nameOf(world, rank))
	}
	return all, nil
}

// A state is one rank's file.
type state struct {
	*tensor.Model
	shares []share // one for each tensor
	stem   string
}

func parse(saved *torch.Saved, members []tensor.Part) (state, error) {
	m, wrappers, err := saved.Model()
	if err != nil {
		return state{}, err
	}
	p := shareReader{saved: saved, sums: map[[2]int64]string{}, budget: 1<<16 + saved.PickleBytes}
	for _, member := range members {
		p.sums[[2]int64{member.Offset, member.Length}] = member.Digest.Sum
	}
	s := state{Model: m, shares: make([]share, len(m.Tensors)), stem: saved.Stem}
	for i := range m.Tensors {
		if s.shares[i], err = p.share(&m.Tensors[i], wrappers[i]); err != nil {
			return state{}, fmt.Errorf("tensor %.100q: %w", m.Tensors[i].Name, err)
		}
	}
	return s, nil
}

func read(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	files, err := rankFiles(folder.Files)
	if err != nil {
		return nil, err
	}
	j := joiner{files: files}
	guarded, err := training.EachSaved(ctx, folder, files, parse, j.add)
	if err != nil {
		return nil, err
	}
	var differing []string
	var isDistributed bool
	var balance int64 // the bytes of tensors that differ between ranks, minus the bytes of all other tensors
	for i, w := range j.tensors {
		t := &j.model.Tensors[i]
		if *t, err = w.tensor(*t); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w%s", t.Name, err, j.suspect)
		}
		isDistributed = isDistributed || w.class != ""
		if w.differs {
			differing = append(differing, t.Name)
			balance += t.Size()
		} else {
			balance -= t.Size()
		}
	}
	if !isDistributed && balance > 0 {
		return nil, fault.Unsupported("its files hold plain tensors that differ between ranks, such as %.100q, "+
			"and nothing says how to join them; for one rank's values, give that file", differing[0])
	} else if len(differing) > 0 {
		folder.Notes.Addf("these are not sharded but differ between ranks, and the first rank's are used: %s",
			names.Some(differing))
	}
	j.model.Guarded = guarded
	return j.model, nil
}
