package arch

import (
	"slices"
	"strconv"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// An ExpertName is the name of a tensor of one expert that is stored apart, split around its number.
type ExpertName struct {
	// Module is the path of all the layer's experts, such as "model.layers.0.mlp.experts".
	Module string
	Number int
	// Rest is what follows the number and its dot, such as "gate_proj.weight".
	Rest string
}

func (n ExpertName) String() string { return n.Module + "." + strconv.Itoa(n.Number) + "." + n.Rest }

var expertName = lazy.Regexp(`^((?:.*\.)?experts)\.(0|[1-9]\d{0,5})\.(.+)$`)

// SplitExpertName splits a tensor's name, if it belongs to one expert.
func SplitExpertName(name string) (_ ExpertName, isExperts bool) {
	match := expertName().FindStringSubmatch(name)
	if match == nil {
		return ExpertName{}, false
	}
	number, _ := strconv.Atoi(match[2]) // it has at most six digits
	return ExpertName{Module: match[1], Number: number, Rest: match[3]}, true
}

// A StackedParameter is one tensor of a [ExpertStack], and what each expert has for it when it is stored apart.
type StackedParameter struct {
	Name string
	// Matrices are [out, in], and their rows follow each other in this order.
	Matrices []string
}

// gatedParameters are the parameters of nearly all stacks.
var gatedParameters = []StackedParameter{
	{Name: "gate_up_proj", Matrices: []string{"gate_proj.weight", "up_proj.weight"}},
	{Name: "down_proj", Matrices: []string{"down_proj.weight"}},
}

// SplitForm returns how the stack's parameters are made from experts that are stored apart, or nil if that is not
// known. gpt-oss, for one, has biases and interleaves the rows of gate and up.
func (s *ExpertStack) SplitForm() []StackedParameter {
	hasName := func(name string, parameter StackedParameter) bool { return name == parameter.Name }
	if slices.EqualFunc(s.Parameters, gatedParameters, hasName) {
		return gatedParameters
	}
	return nil
}

// ExpertCount returns the number of routed experts in each layer that a config.json states, or 0.
func ExpertCount(c *config.Object) (count int) {
	for _, section := range []*config.Object{c.Object("text_config"), c} {
		for _, key := range []string{"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"} {
			if section.Get(key, &count) == nil && count > 0 {
				return count
			}
		}
	}
	return 0
}
