package deepspeed

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

// modelStates is a parsed *_model_states.pt file.
type modelStates struct {
	identity
	groups      [][]parameter // the trained ones, in the order of the flat vectors
	frozen      []parameter
	fragments   []tensor.Part // of frozen
	listsFrozen bool

	// These are read from the first rank only.
	module      []moduleTensor
	buffers     map[string]bool
	shared      [][2]string // an alias and its original
	listsShared bool
	metadata    map[string]any
}

type parameter struct {
	name  string
	shape tensor.Shape
	count int64
}

// A moduleTensor is a value of the module's state dict, in training precision.
// If the value is not a dense tensor, Err says why.
type moduleTensor struct {
	name string
	tensor.Part
}

// weightKeys are left out of the metadata.
var weightKeys = []string{
	"module", "optimizer", "buffer_names", "param_shapes", "frozen_param_shapes", "frozen_param_fragments",
	"shared_params",
}

func parseModel(saved *torch.Saved, isFirst bool) (*modelStates, error) {
	if err := refuseByContent(saved.Root); err != nil {
		return nil, err
	}
	m := &modelStates{identity: identityOf(saved)}
	groups, hasGroups := pickle.Items(torch.Field(saved.Root, "param_shapes"))
	if !hasGroups {
		return nil, fault.Unsupported("it has no list of param_shapes, so nothing says what the optimizer's files hold")
	}
	seen, sum := map[string]bool{}, sha256.New()
	frozen := torch.Field(saved.Root, "frozen_param_shapes")
	for _, shapes := range append(slices.Clip(groups), cmp.Or[pickle.Value](frozen, &pickle.Dict{})) {
		group, err := parameters(shapes, seen)
		if err != nil {
			return nil, err
		}
		m.groups = append(m.groups, group)
		for _, p := range group {
			fmt.Fprintf(sum, "%q%d", p.name, []int64(p.shape))
		}
		fmt.Fprintln(sum)
	}
	m.groups, m.frozen, m.listsFrozen = m.groups[:len(groups)], m.groups[len(groups)], frozen != nil
	m.add("the hash of its parameters' names and shapes", fmt.Sprintf("%.6x", sum.Sum(nil)))
	for _, key := range []string{"global_steps", "global_samples", "dp_world_size"} {
		value, err := number(saved, torch.Field(saved.Root, key))
		if err != nil {
			return nil, err
		}
		m.add(key, value)
	}
	if err := m.readFragments(saved); err != nil || !isFirst {
		return m, err
	}
	return m, m.readModule(saved)
}

// refuseByContent detects unsupported layouts from a model file. That is needed when the files which would reveal them
// are lost, or the folder cannot be listed.
func refuseByContent(root pickle.Value) error {
	isSplit := func(v pickle.Value) bool { n, _ := v.(int64); return n > 1 }
	_, countsExperts := pickle.Items(torch.Field(root, "num_experts"))
	switch degrees := torch.Field(root, "checkpoint_parallel_dimensions"); {
	case isSplit(torch.Field(degrees, "pp_degree")):
		return refuse(pipelineParallel, "its pp_degree is over 1")
	case isSplit(torch.Field(degrees, "tp_degree")):
		return refuse(tensorParallel, "its tp_degree is over 1")
	case torch.Field(root, "module") == nil && torch.Field(root, "buffer_names") != nil:
		return refuse(pipelineParallel, "its module is None")
	case degrees == nil && isSplit(torch.Field(root, "mp_world_size")):
		// Files that have degrees may count sequence parallelism in mp_world_size, and that splits no weights.
		return refuse(tensorParallel, "its mp_world_size is over 1")
	case countsExperts || cmp.Or(torch.Field(root, "ds_autoep_layers"), torch.Field(root, "autoep_layers")) != nil:
		return refuse(expertParallel, "it lists experts")
	}
	return nil
}

func parameters(shapes pickle.Value, seen map[string]bool) (all []parameter, _ error) {
	pairs, isDict := torch.Pairs(shapes)
	if !isDict {
		return nil, fault.Malformed("its shapes of parameters are no dict")
	}
	for pair := range slices.Chunk(pairs, 2) {
		name := pickle.Str(pair[0])
		shape, err := torch.Shape(pair[1])
		count, fits := shape.Elements()
		if err != nil || !fits || count > 1<<56 || name == "" || seen[name] {
			return nil, fault.Malformed("its parameter %.100q is listed twice, or has an impossible name or shape",
				name)
		}
		seen[name] = true
		all = append(all, parameter{name, shape, count})
	}
	return all, nil
}

func (m *modelStates) readFragments(saved *torch.Saved) error {
	pairs, _ := torch.Pairs(torch.Field(saved.Root, "frozen_param_fragments"))
	byName := make(map[string]pickle.Value, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		byName[pickle.Str(pair[0])] = pair[1]
	}
	sum := sha256.New()
	for _, p := range m.frozen {
		fragment, err := saved.Dense(byName[p.name])
		if err != nil {
			return fmt.Errorf("its frozen parameter %.100q: %w", p.name, err)
		}
		m.fragments = append(m.fragments, fragment)
		fmt.Fprintln(sum, fragment.DType, []int64(fragment.Shape))
	}
	m.add("the hash of its frozen fragments' types and shapes", fmt.Sprintf("%.6x", sum.Sum(nil)))
	return nil
}

func (m *modelStates) readModule(saved *torch.Saved) error {
	module, hasModule := torch.Pairs(torch.Field(saved.Root, "module"))
	buffers, hasBuffers := pickle.Items(torch.Field(saved.Root, "buffer_names"))
	if !hasModule || !hasBuffers {
		return fault.Malformed("it lacks module or buffer_names")
	}
	for pair := range slices.Chunk(module, 2) {
		part, err := saved.Dense(pair[1])
		part.Err = err
		m.module = append(m.module, moduleTensor{pickle.Str(pair[0]), part})
	}
	m.buffers = map[string]bool{}
	for _, name := range buffers {
		m.buffers[pickle.Str(name)] = true
	}
	var shared []pickle.Value
	shared, m.listsShared = torch.Pairs(torch.Field(saved.Root, "shared_params"))
	for pair := range slices.Chunk(shared, 2) {
		m.shared = append(m.shared, [2]string{pickle.Str(pair[0]), pickle.Str(pair[1])})
	}
	top, _ := torch.Pairs(saved.Root)
	rest := &pickle.Dict{}
	for pair := range slices.Chunk(top, 2) {
		if !slices.Contains(weightKeys, pickle.Str(pair[0])) {
			rest.Pairs = append(rest.Pairs, pair...)
		}
	}
	_, plain, err := saved.Walk("", rest)
	m.metadata, _ = plain.(map[string]any)
	return err
}
