package pipeline

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

const (
	maxComponents = 64
	maxIndexBytes = 1 << 20
)

// A Component is a key of the index whose library and class are not null. Its name is that of its subfolder.
type Component struct {
	Name, Library, Class string
	// Weights is the name under which its loader wants a safetensors file, once [Read] has found that it has weights.
	Weights string
}

// A component's name is that of a Python argument. So it cannot lead out of the folder, or be that of a file in it.
var componentName = lazy.Regexp(`^[A-Za-z][\w-]{0,127}$`)

// Components reads an index, and returns them sorted by name.
func Components(index tensor.File) (components []Component, err error) {
	if index.Size() > maxIndexBytes {
		return nil, fault.Malformed("it has %d bytes, too many for the index of a pipeline", index.Size())
	}
	text, err := config.ReadText(index)
	if err != nil {
		return nil, err
	}
	settings, err := config.Parse(text)
	for _, name := range settings.Keys() {
		var pair []any
		if strings.HasPrefix(name, "_") || settings.Get(name, &pair) != nil || len(pair) < 2 {
			continue // a setting
		}
		library, hasLibrary := pair[0].(string)
		class, hasClass := pair[1].(string)
		switch {
		case !hasLibrary || !hasClass:
		case !componentName().MatchString(name):
			return nil, fault.Malformed("it names the component %.100q, which is not a plain subfolder", name)
		case len(components) == maxComponents:
			return nil, fault.Unsupported("it names more than %d components", maxComponents)
		default:
			components = append(components, Component{Name: name, Library: library, Class: class})
		}
	}
	slices.SortFunc(components, func(a, b Component) int { return strings.Compare(a.Name, b.Name) })
	return components, err
}
