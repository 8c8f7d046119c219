package togguf

import (
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// checkClasses refuses a model with code of its own. Such a model may keep the model_type and the tensors of the family
// that it derives from, and yet compute something else, such as attention in both directions.
func checkClasses(whole *config.Object) error {
	var names []string
	_ = whole.Get("architectures", &names) // anything but a list declares nothing
	if path := whole.Object("auto_map").String("AutoModelForCausalLM"); path != "" {
		names = append(names, path[strings.LastIndexByte(path, '.')+1:])
	}
	for _, name := range names {
		if !isKnownClass(name) {
			return fault.Unsupported("config.json names the unknown architecture %.80q, which may compute other "+
				"logits than its model_type %.80q; if it does not, give --config a copy that names transformers' "+
				"class", name, whole.String("model_type"))
		}
	}
	return nil
}

// classTask matches the end of a class's name, which tells its head.
var classTask = lazy.Regexp(`(For[A-Z].*|(Text|LMHead|DoubleHeads)?Model)$`)

// isKnownClass reports whether a class belongs to a family that a GGUF can hold. It allows for the prefix that
// a trainer's wrapper adds, as in FSDPLlamaForCausalLM, and for old spellings, such as LLaMAForCausalLM.
func isKnownClass(name string) bool {
	stemOf := func(class string) string { return strings.ToLower(classTask().ReplaceAllString(class, "")) }
	stem := stemOf(name)
	hasStem := func(class *arch.Class) bool { return strings.HasSuffix(stem, stemOf(class.Name)) }
	return slices.ContainsFunc(slices.Concat(arch.GGUFModelTypes(), arch.MultimodalTypes), func(modelType string) bool {
		family := arch.Find(modelType)
		return family != nil && slices.ContainsFunc(family.Classes, hasStem)
	})
}
