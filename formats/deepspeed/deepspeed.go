// Package deepspeed reads a DeepSpeed ZeRO checkpoint of stage 1, 2 or 3 as zero_to_fp32.py does. The trained weights lie
// in flat vectors in the optimizer files, and the model files have their names, the buffers and what was frozen.
package deepspeed

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/parse/training"
)

// soleModel is the model file of stages 1 and 2. It is no mark: without ZeRO, it is an ordinary file of torch.save.
const soleModel = "mp_rank_00_model_states.pt"

var rankFile = lazy.Regexp(`^(bf16_)?zero_pp_rank_(\d{1,9})_mp_rank_00_(model|optim)_states\.pt$`)

func nameOf(prefix string, rank int, states string) string {
	return fmt.Sprintf("%szero_pp_rank_%d_mp_rank_00_%s_states.pt", prefix, rank, states)
}

const (
	pipelined = "pipeline parallelism"
	experts   = "expert parallelism (MoE)"
	sliced    = "tensor parallelism"
)

// otherLayouts are known by their files. The stages of a pipeline are numbered as mp_rank too, so it comes first.
var otherLayouts = []struct {
	name    string
	hasFile func(name string) bool
}{
	{pipelined, lazy.Matcher(`^layer_\d+(-model_\d+)?-model_states\.pt$`)},
	{experts, lazy.Matcher(`^((layer_\d+_)?expert_\d+_mp_rank_\d+_model|expp_rank_\d+_mp_rank_\d+_optim)_states\.pt$`)},
	{sliced, lazy.Matcher(`^((bf16_)?zero_pp_rank_\d+_)?mp_rank_0*[1-9]\d*_(model|optim)_states\.pt$`)},
}

func refuse(layout, evidence string) error {
	return fault.Unsupported("this DeepSpeed checkpoint was saved with %s (%s), which is not read: "+
		"only the model's own code knows how its pieces fit", layout, evidence)
}

// Kind is the folder of one tag.
var Kind = &training.Kind{
	Name: "a DeepSpeed checkpoint",
	Marks: func(name string) bool {
		return strings.HasSuffix(name, "_states.pt") && (rankFile().MatchString(name) || refuseByName([]string{name}) != nil)
	},
	HasTorchFiles: true,
	Probes:        []string{nameOf("", 0, "optim"), nameOf("bf16_", 0, "optim")},
	Read:          read,
}

func refuseByName(files []string) error {
	for _, layout := range otherLayouts {
		if i := slices.IndexFunc(files, layout.hasFile); i >= 0 {
			return refuse(layout.name, "it has "+files[i])
		}
	}
	return nil
}

// survey returns what the optimizer files' names start with, and the file of the highest rank.
func survey(folder *training.Folder) (prefix, last string, lastRank int, err error) {
	var optimizer string
	for _, name := range folder.Files {
		match := rankFile().FindStringSubmatch(name)
		if match == nil {
			continue
		}
		if rank, _ := strconv.Atoi(match[2]); rank >= lastRank {
			last, lastRank = name, rank
		}
		if match[3] == "optim" {
			if optimizer != "" && match[1] != prefix {
				return "", "", 0, fault.Malformed("%s and %s are of different runs; move one set away", optimizer, name)
			}
			optimizer, prefix = name, match[1]
		}
	}
	switch {
	case optimizer == "" && slices.Contains(folder.Folders, "zero"):
		err = fault.Unsupported("this is a universal checkpoint of DeepSpeed, which is not read; give the folder that it was converted from")
	case slices.Contains(folder.Folders, "offloaded_tensors"):
		err = fault.Unsupported("this DeepSpeed checkpoint was saved with NVMe offload (it has offloaded_tensors/), which is not read")
	default:
		err = refuseByName(folder.Files)
	}
	return prefix, last, lastRank, err
}

// A checkpoint is what is kept of the files.
type checkpoint struct {
	optimizer *optimizer      // of the first rank
	model     *modelStates    // likewise
	flats     [][]tensor.Part // by rank
	fragments [][]tensor.Part // by rank, of model.frozen
}

func read(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	prefix, last, lastRank, err := survey(folder)
	if err != nil {
		return nil, err
	}
	var c checkpoint
	first := []string{nameOf(prefix, 0, "optim")}
	if _, err := training.EachSaved(ctx, folder, first, parseOptimizer, func(_ int, o *optimizer) error { c.optimizer = o; return nil }); err != nil {
		return nil, err
	} else if lastRank >= c.optimizer.world {
		return nil, fault.Malformed("%s was saved by %d ranks, so %s is left from another run", first[0], c.optimizer.world, last)
	}
	optimizers, models := make([]string, c.optimizer.world), make([]string, c.optimizer.world)
	for rank := range optimizers {
		optimizers[rank], models[rank] = nameOf(prefix, rank, "optim"), nameOf("", rank, "model")
	}
	if c.optimizer.stage < 3 {
		models = []string{soleModel}
	}
	ofModels, err := c.readModels(ctx, folder, models)
	if err != nil {
		return nil, err
	}
	ofOptimizers, err := c.readOptimizers(ctx, folder, optimizers)
	if err != nil {
		return nil, err
	}
	m := &tensor.Model{Format: "deepspeed", Version: c.optimizer.version, Metadata: c.model.metadata, Guarded: append(ofModels, ofOptimizers...)}
	m.Tensors, err = c.stateDict(folder.Notes)
	return m, err
}

func (c *checkpoint) readModels(ctx context.Context, folder *training.Folder, files []string) ([]tensor.Part, error) {
	parse := func(saved *torch.Saved, _ []tensor.Part) (*modelStates, error) {
		return parseModel(saved, c.model == nil) // the first file is read before the others
	}
	return training.EachSaved(ctx, folder, files, parse, func(rank int, m *modelStates) error {
		if rank == 0 {
			c.model = m
		}
		c.fragments = append(c.fragments, m.fragments)
		if m.version != c.optimizer.version && m.version != "" && c.optimizer.version != "" {
			return fault.Malformed("DeepSpeed %.40q wrote it, and %.40q the optimizer's files, so they are of different runs", m.version, c.optimizer.version)
		}
		return m.check(files[rank], &c.model.identity, files[0])
	})
}

func (c *checkpoint) readOptimizers(ctx context.Context, folder *training.Folder, files []string) ([]tensor.Part, error) {
	return training.EachSaved(ctx, folder, files, parseOptimizer, func(rank int, o *optimizer) error {
		c.flats = append(c.flats, o.flats)
		return o.check(files[rank], &c.optimizer.identity, files[0])
	})
}
