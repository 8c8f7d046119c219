package deepspeed

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
	"tensorfs/internal/parse/training"
)

// An optimizer is one rank's *_optim_states.pt.
type optimizer struct {
	identity
	stage int64
	world int
	flats []tensor.Part // its share of the master weights
	gaps  [][]int64     // the padding after each parameter of each group, or nil
}

func parseOptimizer(saved *torch.Saved, _ []tensor.Part) (*optimizer, error) {
	state := torch.Field(saved.Root, "optimizer_state_dict")
	o := &optimizer{identity: identityOf(saved), stage: stageOf(state)}
	key, inner := "single_partition_of_fp32_groups", "base_optimizer_state"
	if o.stage == 3 {
		key, inner = "fp32_flat_groups", "optimizer_state_dict"
	}
	flats, hasFlats := pickle.Items(torch.Field(state, key))
	if !hasFlats || o.stage < 1 || o.stage > 3 {
		return nil, fault.Malformed("it lacks the master weights of ZeRO's stage 1, 2 or 3 (%s)", key)
	}
	err := cmp.Or(
		o.readWorld(state),
		o.readFlats(saved, flats),
		o.readGaps(state, saved.PickleBytes),
		o.readProgress(saved, torch.Field(state, inner)),
	)
	if err != nil {
		return nil, err
	}
	o.add("zero_stage", o.stage)
	return o, nil
}

func stageOf(state pickle.Value) int64 {
	v := torch.Field(state, "zero_stage")
	if member, isEnum := v.(*pickle.Object); isEnum && len(member.Args) == 1 {
		v = member.Args[0]
	} else if v == nil {
		return 1 // the bfloat16 optimizer records no stage, and lays out its weights as stage 1 does
	}
	stage, _ := v.(int64)
	return stage
}

func (o *optimizer) readWorld(state pickle.Value) error {
	v := torch.Field(state, "partition_count")
	counts, isList := integers(v)
	if count, isNumber := v.(int64); !isList && isNumber {
		counts = []int64{count}
	}
	switch {
	case len(counts) == 0 || slices.Min(counts) < 1:
		return fault.Malformed("its partition_count is no number of ranks")
	case slices.Min(counts) != slices.Max(counts) || torch.Field(state, "ds_zero_partition_groups") != nil:
		return refuse(expertParallel, "its groups are split among different ranks")
	}
	o.world = int(counts[0])
	o.add("partition_count", o.world)
	return training.Ranks.Check(uint64(counts[0]))
}

func (o *optimizer) readFlats(saved *torch.Saved, flats []pickle.Value) error {
	var types []tensor.DType
	var lengths []int64
	for i, v := range flats {
		flat, err := saved.Dense(v)
		if err != nil {
			return fmt.Errorf("its flat tensor %d: %w", i, err)
		}
		if block, _ := flat.DType.Block(); len(flat.Shape) != 1 || block.Elements != 1 {
			return fault.Malformed("its flat tensor %d is %s %v", i, flat.DType, flat.Shape)
		}
		o.flats = append(o.flats, flat)
		types = append(types, flat.DType)
		if o.stage == 3 {
			lengths = append(lengths, flat.Shape[0])
		}
	}
	o.add("the types of its flat tensors", types)
	o.add("the lengths of its flat tensors", lengths)
	return nil
}

func (o *optimizer) readGaps(state pickle.Value, budget int64) error {
	groups, _ := pickle.Items(torch.Field(state, "param_alignment_paddings"))
	isImpossible := func(gap int64) bool { return gap < 0 || gap > 1<<20 }
	for _, group := range groups {
		gaps, valid := integers(group)
		budget -= int64(len(gaps))
		if !valid || budget < 0 || slices.ContainsFunc(gaps, isImpossible) {
			return fault.Malformed("its param_alignment_paddings are impossible")
		}
		o.gaps = append(o.gaps, gaps)
	}
	o.add("param_alignment_paddings", o.gaps)
	return nil
}

// readProgress adds the step count and learning rate of the wrapped optimizer's first group to the identity.
// Some optimizers count steps for each group, and others for each tensor.
func (o *optimizer) readProgress(saved *torch.Saved, inner pickle.Value) error {
	var group, moments pickle.Value
	if groups, _ := pickle.Items(torch.Field(inner, "param_groups")); len(groups) > 0 {
		group = groups[0]
	}
	if states, _ := torch.Pairs(torch.Field(inner, "state")); len(states) > 1 {
		moments = states[1]
	}
	step, stepErr := number(saved, cmp.Or(torch.Field(moments, "step"), torch.Field(group, "step")))
	rate, rateErr := number(saved, torch.Field(group, "lr"))
	o.add("the optimizer's step", step)
	o.add("the learning rate", rate)
	return cmp.Or(stepErr, rateErr)
}

func integers(v pickle.Value) (all []int64, valid bool) {
	items, valid := pickle.Items(v)
	for _, item := range items {
		n, isInteger := item.(int64)
		all = append(all, n)
		valid = valid && isInteger
	}
	return all, valid
}
