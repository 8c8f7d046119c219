// Package arch says what is known of each model architecture: how transformers renames and reshapes a checkpoint's
// tensors as it loads them, which weights it ties, which modules are Conv1D, and how it holds experts.
//
// A stored name is the one in a checkpoint. A loaded name is the one in transformers' memory, which is also the one
// that PEFT saves.
//
// scripts/architectures writes families.jsonl and conversions.jsonl from the installed transformers. Each has one
// record to a line, and only the lines that a model needs are ever parsed.
package arch

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"

	"tensorfs/internal/model/config"
)

var (
	//go:embed families.jsonl
	familyTable string
	//go:embed conversions.jsonl
	conversionTable string
)

// readRecord decodes the line of a table that has this name, and reports whether there is one.
func readRecord(table, name string, into any) bool {
	quoted, _ := json.Marshal(name) // a string always encodes
	start := `{"name":` + string(quoted)
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, start) {
			return json.Unmarshal([]byte(line), into) == nil
		}
	}
	return false
}

// A Family is the classes of transformers that share a model_type.
type Family struct {
	Name string
	// TiedByDefault is the value of tie_word_embeddings for a config that lacks it.
	TiedByDefault bool
	// ReadsTieKey says that the model's code looks at tie_word_embeddings, which may then do more than tie.
	ReadsTieKey bool
	// Conv1D has the last segments of the paths of the modules whose weight is [in, out].
	Conv1D []string
	// Uncalled has the ends of the paths, with * for numbers, of the linear modules whose weight the model reads
	// without calling them. A wrapper around one has no effect.
	Uncalled []string
	// CallsIfQuantised says that a quantised model does call them.
	CallsIfQuantised bool
	Stacks           []ExpertStack
	// Classes leaves out those that only put a task's head on the first, under its Prefix.
	Classes []*Class
}

// An ExpertStack is a module that holds each matrix of its experts as one tensor, with the experts on the first axis.
type ExpertStack struct {
	// Module is the last segment of its path.
	Module string
	// Parameters are in the order in which the module registers them.
	Parameters []string
	// InOut says that a loaded gate_up_proj and down_proj are [experts, in, out], and not [experts, out, in].
	InOut bool
	// MarkedTransposed is the module's is_transposed, which PEFT goes by. Llama 4 is InOut without it.
	MarkedTransposed bool
}

// A Class is one model class. All its names are loaded names.
type Class struct {
	Name string
	// Prefix is the path of the model's body, which transformers adds to or drops from names as it needs.
	Prefix string
	// Embedding and Head name the input and output tables, if it has them.
	Embedding, Head string
	// Ties are the groups of names that are one parameter under tie_word_embeddings. A * stands for a number, so a
	// group of one name is shared among layers.
	Ties [][]string

	Conversions []Conversion
	SubModels   []SubModel `json:"parts"`
}

// A Conversion is a list of rules that applies to a class, or to one of the models within it.
type Conversion struct {
	Name string
	// Scope is the path of that inner model below the class's Prefix. It is nil for the class's own rules.
	Scope *string
}

// A SubModel is an inner model whose type the config chooses, as LLaVA's vision_config does.
type SubModel struct {
	Key   string // of its config
	Type  string // the model_type that Conversions assumes
	Scope string
}

// Find returns the family of a model_type, or nil if transformers does not have it.
func Find(modelType string) *Family {
	family := new(Family)
	if !readRecord(familyTable, modelType, family) {
		return nil
	}
	return family
}

// An Architecture is what is known of one model, with the models within it. Its zero value knows nothing.
type Architecture struct {
	// Family is nil for a model_type that transformers does not have.
	Family *Family
	// Declared is the class that the config names under "architectures", or nil.
	Declared *Class
	// Classes are all that may load the model: Declared, the rest of its family, and those of its text model.
	Classes []*Class

	families []*Family // its own, and those of its sub-models
}

// Of returns the architecture that a config.json describes. The config may be nil.
func Of(c *config.Object) *Architecture {
	a := &Architecture{Family: Find(c.String("model_type"))}
	if a.Family != nil {
		a.families = append(a.families, a.Family)
		a.addClasses(c)
	}
	for _, key := range c.SubConfigs() {
		family := Find(c.Object(key).String("model_type"))
		if family == nil {
			continue
		}
		a.families = append(a.families, family)
		if key == "text_config" {
			a.Classes = append(a.Classes, family.Classes...)
		}
	}
	return a
}

func (a *Architecture) addClasses(c *config.Object) {
	var declared []string
	_ = c.Get("architectures", &declared) // anything but a list declares nothing
	for _, class := range a.Family.Classes {
		class.followSubModels(c)
		if a.Declared == nil && slices.Contains(declared, class.Name) {
			a.Declared = class
			a.Classes = slices.Insert(a.Classes, 0, class)
		} else {
			a.Classes = append(a.Classes, class)
		}
	}
}

// followSubModels replaces the rules of each inner model to which the config gives another type than the default.
func (class *Class) followSubModels(c *config.Object) {
	for _, sub := range class.SubModels {
		family := Find(c.Object(sub.Key).String("model_type"))
		if family == nil || family.Name == sub.Type || len(family.Classes) == 0 || sub.Scope == "" {
			continue
		}
		class.Conversions = slices.DeleteFunc(class.Conversions, func(each Conversion) bool {
			return each.Scope != nil && strings.HasPrefix(*each.Scope+".", sub.Scope+".")
		})
		for _, inner := range family.Classes[0].Conversions {
			scope := sub.Scope
			if inner.Scope != nil && *inner.Scope != "" {
				scope += "." + *inner.Scope
			}
			class.Conversions = append(class.Conversions, Conversion{Name: inner.Name, Scope: &scope})
		}
	}
}

func lastPart(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// HasConv1D reports whether the model has any module whose weight is [in, out].
func (a *Architecture) HasConv1D() bool {
	return slices.ContainsFunc(a.families, func(family *Family) bool { return family.Conv1D != nil })
}

// IsUncalled reports whether a module is one of [Family.Uncalled].
func (a *Architecture) IsUncalled(module string) bool {
	pattern, _ := WithoutNumbers("." + module)
	isEnd := func(end string) bool { return strings.HasSuffix(pattern, "."+end) }
	return slices.ContainsFunc(a.families, func(f *Family) bool { return slices.ContainsFunc(f.Uncalled, isEnd) })
}

// CallsIfQuantised reports whether the model does call those modules once it is quantised.
func (a *Architecture) CallsIfQuantised() bool {
	return slices.ContainsFunc(a.families, func(family *Family) bool { return family.CallsIfQuantised })
}

// ExpertStack returns the stack of experts that a module is, or nil if it is not known to be one.
func (a *Architecture) ExpertStack(module string) *ExpertStack {
	for _, family := range a.families {
		for i := range family.Stacks {
			if family.Stacks[i].Module == lastPart(module) {
				return &family.Stacks[i]
			}
		}
	}
	return nil
}

// StacksOnLoading reports whether transformers stacks experts that are stored apart, as in
// experts.0.gate_proj.weight. If it does not, they must be stored stacked, or the model gets random experts.
func (a *Architecture) StacksOnLoading() bool {
	for _, class := range a.Classes {
		for _, conversion := range class.Conversions {
			if slices.ContainsFunc(readRules(conversion.Name), func(r *rule) bool { return r.stacks() }) {
				return true
			}
		}
	}
	return false
}
