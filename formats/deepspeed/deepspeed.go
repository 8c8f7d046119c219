// Package deepspeed reads a DeepSpeed ZeRO checkpoint of stage 1, 2 or 3, with the same result as zero_to_fp32.py.
// The trained weights are stored as flat vectors in the optimizer files. The model files hold their names and shapes,
// the buffers and the frozen parameters.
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

// soleModel is the one model file of stages 1 and 2. Its name does not identify a ZeRO checkpoint: without ZeRO,
// DeepSpeed writes an ordinary torch.save file of the same name.
const soleModel = "mp_rank_00_model_states.pt"

var rankFile = lazy.Regexp(`^(bf16_)?zero_pp_rank_(\d{1,9})_mp_rank_00_(model|optim)_states\.pt$`)

func nameOf(prefix string, rank int, states string) string {
	return fmt.Sprintf("%szero_pp_rank_%d_mp_rank_00_%s_states.pt", prefix, rank, states)
}

const (
	pipelineParallel = "pipeline parallelism"
	expertParallel   = "expert parallelism (MoE)"
	tensorParallel   = "tensor parallelism"
)

// otherLayouts are the unsupported kinds of parallelism, with the file names that reveal each. Pipeline parallelism is
// tested first, because its stages are numbered with mp_rank just as tensor-parallel ranks are.
var otherLayouts = []struct {
	name    string
	hasFile func(name string) bool
}{
	{pipelineParallel, lazy.Matcher(`^layer_\d+(-model_\d+)?-model_states\.pt$`)},
	{expertParallel,
		lazy.Matcher(`^((layer_\d+_)?expert_\d+_mp_rank_\d+_model|expp_rank_\d+_mp_rank_\d+_optim)_states\.pt$`)},
	{tensorParallel, lazy.Matcher(`^((bf16_)?zero_pp_rank_\d+_)?mp_rank_0*[1-9]\d*_(model|optim)_states\.pt$`)},
}

func refuse(layout, evidence string) error {
	return fault.Unsupported("this DeepSpeed checkpoint was saved with %s (%s), which is not read: "+
		"only the model's own code knows how its pieces fit", layout, evidence)
}

// Kind describes a checkpoint folder, such as global_step100. DeepSpeed calls its name the tag.
var Kind = &training.Kind{
	Name: "a DeepSpeed checkpoint",
	Marks: func(name string) bool {
		return strings.HasSuffix(name, "_states.pt") &&
			(rankFile().MatchString(name) || refuseByName([]string{name}) != nil)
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

// survey returns the prefix of the optimizer files' names and the file of the highest rank.
// It refuses layouts that are not read.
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
		err = fault.Unsupported("this is a universal checkpoint of DeepSpeed, which is not read; " +
			"give the folder that it was converted from")
	case slices.Contains(folder.Folders, "offloaded_tensors"):
		err = fault.Unsupported("this DeepSpeed checkpoint was saved with NVMe offload (it has " +
			"offloaded_tensors/), which is not read")
	default:
		err = refuseByName(folder.Files)
	}
	return prefix, last, lastRank, err
}

// A checkpoint holds what is needed from the parsed files.
type checkpoint struct {
	optimizer *optimizer      // of the first rank
	model     *modelStates    // of the first rank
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
	keep := func(_ int, o *optimizer) error {
		c.optimizer = o
		return nil
	}
	if _, err := training.EachSaved(ctx, folder, first, parseOptimizer, keep); err != nil {
		return nil, err
	}
	if lastRank >= c.optimizer.world {
		return nil, fault.Malformed("%s was saved by %d ranks, so %s is left from another run",
			first[0], c.optimizer.world, last)
	}
	optimizers := make([]string, c.optimizer.world)
	models := make([]string, c.optimizer.world)
	for rank := range optimizers {
		optimizers[rank] = nameOf(prefix, rank, "optim")
		models[rank] = nameOf("", rank, "model")
	}
	if c.optimizer.stage < 3 {
		models = []string{soleModel}
	}
	modelMembers, err := c.readModels(ctx, folder, models)
	if err != nil {
		return nil, err
	}
	optimizerMembers, err := c.readOptimizers(ctx, folder, optimizers)
	if err != nil {
		return nil, err
	}
	m := &tensor.Model{
		Format:   "deepspeed",
		Version:  c.optimizer.version,
		Metadata: c.model.metadata,
		Guarded:  append(modelMembers, optimizerMembers...),
	}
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
			return fault.Malformed("DeepSpeed %.40q wrote it, and %.40q the optimizer's files, "+
				"so they are of different runs", m.version, c.optimizer.version)
		}
		return m.check(files[rank], &c.model.identity, files[0])
	})
}

func (c *checkpoint) readOptimizers(
	ctx context.Context, folder *training.Folder, files []string,
) ([]tensor.Part, error) {
	return training.EachSaved(ctx, folder, files, parseOptimizer, func(rank int, o *optimizer) error {
		c.flats = append(c.flats, o.flats)
		return o.check(files[rank], &c.optimizer.identity, files[0])
	})
}
