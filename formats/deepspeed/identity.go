package deepspeed

import (
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

// An identity is the evidence in a file of which run, training step and rank it belongs to.
type identity struct {
	stem, version string
	facts         []fact // the same on all ranks
}

type fact struct{ what, value string }

func identityOf(saved *torch.Saved) identity {
	id := identity{stem: saved.Stem, version: pickle.Str(torch.Field(saved.Root, "ds_version"))}
	id.add("ds_version", id.version)
	return id
}

func (id *identity) add(what string, value any) {
	id.facts = append(id.facts, fact{what, fmt.Sprint(value)})
}

// check verifies that the named file belongs with the first rank's file. It also verifies that the file was not renamed
// to another rank, since only the name says where its values belong.
func (id *identity) check(name string, first *identity, firstName string) error {
	if was := rankFile().FindStringSubmatch(id.stem + ".pt"); was != nil {
		if is := rankFile().FindStringSubmatch(name); is == nil || is[2] != was[2] {
			return fault.Malformed("it was saved as %s, and so is of another rank", was[0])
		}
	}
	for i, mine := range id.facts {
		if theirs := first.facts[i]; mine != theirs {
			return fault.Malformed("it is of another step or run than %s: it has %.100q for %s, and that file %.100q",
				firstName, mine.value, mine.what, theirs.value)
		}
	}
	return nil
}

// number returns a number that was saved as such or as a tensor, or else nil.
func number(saved *torch.Saved, v pickle.Value) (any, error) {
	switch v.(type) {
	case int64, float64:
		return v, nil
	}
	part, _ := saved.Dense(v)
	if widen := numeric.Float64(part.DType); widen != nil && isOneStoredValue(&part) {
		stored, value := make([]byte, part.Length), make([]float64, 1)
		_, err := part.File.ReadAt(stored, part.Offset)
		widen(value, stored)
		return value[0], err
	}
	return nil, nil
}

func isOneStoredValue(part *tensor.Part) bool {
	count, _ := part.Shape.Elements()
	return part.Err == nil && part.File != nil && count == 1 && len(part.Steps) == 0
}
