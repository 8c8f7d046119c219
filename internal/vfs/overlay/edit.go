package overlay

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/write/jsontext"
)

// errNoDataYet marks a part that a sidecar names, until its own files are read.
var errNoDataYet = errors.New("the part has no data yet")

// An overlayFile has a name that no file of the source has: tensors with the
// same range of the same name count as tied, and a copied tree has .bin files too.
type overlayFile struct {
	source.File
	replaced *tensor.Part // or nil, unless the source stores those bytes raw
}

// Original returns a part of the source as it is. For a file of an overlay, it returns the raw part that the file
// replaces, or nil.
func Original(part *tensor.Part) (_ *tensor.Part, isEdited bool) {
	if file, isEdited := part.File.(overlayFile); isEdited {
		return file.replaced, true
	}
	return part, false
}

func (f overlayFile) Name() string { return "overlay:" + f.File.Name() }

// editTensor applies the files at stem to a tensor. What s leaves out stays as it is.
func (e *editor) editTensor(index int, stem string, s *sidecar.Sidecar) error {
	t := &e.tensors[index]
	hasData := e.files[stem+".bin"]
	hadParts := t.Layout != tensor.Dense && t.Layout != ""
	if s.Attributes != nil {
		t.Attributes = keepUnchanged(s.Attributes, t.Attributes)
	}
	switch {
	case hasData && s.Parts != nil:
		return sidecar.InFile(e.folder, stem+".bin", sidecar.ErrDataBesideParts)
	case hadParts && hasData && (s.DType == nil || s.Shape == nil):
		return e.malformed(stem+".bin",
			`the source has that tensor in parts, under %q; to make it dense, write %q with a "dtype" and a "shape"`,
			stem+"/", stem+".json")
	case hadParts && !hasData || s.Parts != nil:
		return e.editOwner(index, stem, s)
	case cmp.Or(s.Layout, tensor.Dense) != tensor.Dense:
		return sidecar.InFile(e.folder, stem+".json", sidecar.WrongLayout(s.Layout))
	}
	part := tensor.Part{Err: errNoDataYet}
	if t.Layout == tensor.Dense {
		part = t.Parts[0]
	} else if hadParts && s.Attributes == nil {
		t.Attributes = nil // they describe the old layout
	}
	err := e.editPart(t.Name, &part, stem, s)
	t.DType = part.DType
	t.Shape = part.Shape
	t.Layout = tensor.Dense
	t.Parts = []tensor.Part{part}
	return err
}

// editOwner applies the sidecar of a tensor that has parts. Their own files follow.
func (e *editor) editOwner(index int, stem string, s *sidecar.Sidecar) error {
	t := &e.tensors[index]
	t.Layout = cmp.Or(s.Layout, t.Layout)
	if t.Layout == tensor.Dense {
		return sidecar.InFile(e.folder, stem+".json", sidecar.WrongLayout(t.Layout))
	}
	t.DType, t.Shape = typeAndShape(s, t.DType, t.Shape)
	e.owners[stem] = index
	if s.Parts == nil {
		return nil
	}
	t.Parts = slices.DeleteFunc(slices.Clone(t.Parts), func(part tensor.Part) bool {
		_, kept := s.Parts[part.Name]
		return !kept
	})
	for _, name := range slices.Sorted(maps.Keys(s.Parts)) {
		i := names.Part(t, name)
		listed := s.Parts[name]
		if i < 0 {
			t.Parts = append(t.Parts, tensor.Part{Name: name, Err: errNoDataYet})
		} else if own := stem + "/" + name + ".json"; changesTypeOrShape(&listed, &t.Parts[i]) && !e.files[own] {
			return e.malformed(stem+".json", "it gives the part %q another dtype or shape; say that in %q", name, own)
		}
	}
	return nil
}

// checkParts checks a tensor that editOwner has changed, once its parts are edited.
func (e *editor) checkParts(stem string) error {
	index := e.owners[stem]
	t := &e.tensors[index]
	for _, part := range t.Parts {
		if errors.Is(part.Err, errNoDataYet) {
			return sidecar.InFile(e.folder, stem+".json", sidecar.MissingPart(stem, part.Name))
		}
	}
	hasType := func(part tensor.Part) bool { return part.DType == t.DType }
	isRetyped := index < len(e.before.Tensors) && t.DType != e.before.Tensors[index].DType
	if isRetyped && !slices.ContainsFunc(t.Parts, hasType) {
		return e.malformed(stem+".json",
			"no part has its dtype, %q; change the part that holds the values too, in %q", t.DType, stem+"/")
	}
	return nil
}

// editPart gives a part of the tensor owner the bytes of the .bin, if there is one, and has them read as s says.
func (e *editor) editPart(owner string, part *tensor.Part, stem string, s *sidecar.Sidecar) error {
	hasData := e.files[stem+".bin"]
	isNew := errors.Is(part.Err, errNoDataYet)
	isIncomplete := isNew && (!hasData || s.DType == nil || s.Shape == nil) // checkParts reports that
	if isIncomplete || !hasData && !changesTypeOrShape(s, part) {
		return nil
	}
	edited := *part
	edited.DType, edited.Shape = typeAndShape(s, part.DType, part.Shape)
	nbytes := s.NBytes
	if nbytes == nil && !isNew && edited.DType == part.DType {
		nbytes = &part.Size
	}
	size, err := sidecar.SizeOf(edited.DType, edited.Shape, nbytes)
	switch {
	case err != nil:
		return sidecar.InFile(e.folder, stem+".json", err)
	case hasData:
		edited = tensor.Part{Name: part.Name, DType: edited.DType, Shape: edited.Shape, Size: size}
		from, err := e.attachData(stem, &edited, array.Of(new(*part)).Raw())
		if err != nil {
			return err
		}
		e.facts.From[owner] = from
		if from == nil {
			delete(e.facts.From, owner)
		}
	case size != part.Size && part.Err == nil:
		return e.malformed(stem+".json",
			"%q %v takes %d bytes, but the source has %d (%q %v); "+
				"a sidecar converts nothing, so put the new bytes in %q",
			edited.DType, edited.Shape, size, part.Size, part.DType, part.Shape, stem+".bin")
	default:
		edited = retyped(*part, &edited)
	}
	*part = edited
	return nil
}

// typeAndShape returns the sidecar's type and shape, and the given ones where it has none.
func typeAndShape(s *sidecar.Sidecar, dtype tensor.DType, shape tensor.Shape) (tensor.DType, tensor.Shape) {
	if s.DType != nil && *s.DType != dtype.String() { // an unknown type may be spelled like a known one
		dtype = s.Type()
	}
	if s.Shape != nil {
		shape = s.Shape
	}
	return dtype, shape
}

func changesTypeOrShape(s *sidecar.Sidecar, part *tensor.Part) bool {
	dtype, shape := typeAndShape(s, part.DType, part.Shape)
	return dtype != part.DType || !slices.Equal(shape, part.Shape)
}

// keepUnchanged puts the original back for each value that edited merely repeats, since JSON turns NaN and bytes
// into text.
func keepUnchanged(edited, original map[string]any) map[string]any {
	for key, value := range edited {
		old, present := original[key]
		inner, isObject := value.(map[string]any)
		if oldInner, wasObject := old.(map[string]any); isObject && wasObject {
			keepUnchanged(inner, oldInner)
		} else if present && bytes.Equal(jsontext.Append(nil, value), jsontext.Append(nil, old)) {
			edited[key] = old
		}
	}
	return edited
}
