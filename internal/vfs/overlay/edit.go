package overlay

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/write/jsontext"
)

// errAwaited marks a part that a sidecar names, until its own files are read.
var errAwaited = errors.New("the part has no data yet")

// An overlayFile has a name that no file of the source has: tensors with the
// same range of the same name count as tied, and a copied tree has .bin files too.
type overlayFile struct {
	source.File
	replaced *tensor.Part // or nil, unless the source stores those bytes raw
}

// Original returns a part of the source as it is. For a file of an overlay, it returns the raw part that this replaces, if there is one.
func Original(part *tensor.Part) (_ *tensor.Part, isEdited bool) {
	if file, isEdited := part.File.(overlayFile); isEdited {
		return file.replaced, true
	}
	return part, false
}

func (f overlayFile) Name() string { return "overlay:" + f.File.Name() }

// editTensor applies the files at stem to a tensor. What s leaves out stays as it is.
func (e *editor) editTensor(at int, stem string, s *sidecar.Sidecar) error {
	t, hasData := &e.tensors[at], e.files[stem+".bin"]
	hadParts := t.Layout != tensor.Dense && t.Layout != ""
	if s.Attributes != nil {
		t.Attributes = keepUnchanged(s.Attributes, t.Attributes)
	}
	switch {
	case hasData && s.Parts != nil:
		return sidecar.About(e.folder, stem+".bin", sidecar.ErrDataBesideParts)
	case hadParts && hasData && (s.DType == nil || s.Shape == nil):
		return sidecar.About(e.folder, stem+".bin", fault.Malformed(`the source has that tensor in parts, under %q; to make it dense, write %q with a "dtype" and a "shape"`,
			stem+"/", stem+".json"))
	case hadParts && !hasData || s.Parts != nil:
		return e.editOwner(at, stem, s)
	case cmp.Or(s.Layout, tensor.Dense) != tensor.Dense:
		return sidecar.About(e.folder, stem+".json", sidecar.WrongLayout(s.Layout))
	}
	part := tensor.Part{Err: errAwaited}
	if t.Layout == tensor.Dense {
		part = t.Parts[0]
	} else if hadParts && s.Attributes == nil {
		t.Attributes = nil // they describe the old layout
	}
	err := e.editPart(t.Name, &part, stem, s)
	t.DType, t.Shape, t.Layout, t.Parts = part.DType, part.Shape, tensor.Dense, []tensor.Part{part}
	return err
}

// editOwner applies the sidecar of a tensor that has parts. Their own files follow.
func (e *editor) editOwner(at int, stem string, s *sidecar.Sidecar) error {
	t := &e.tensors[at]
	if t.Layout = cmp.Or(s.Layout, t.Layout); t.Layout == tensor.Dense {
		return sidecar.About(e.folder, stem+".json", sidecar.WrongLayout(t.Layout))
	}
	t.DType, t.Shape = typeAndShape(s, t.DType, t.Shape)
	e.owners[stem] = at
	if s.Parts == nil {
		return nil
	}
	t.Parts = slices.DeleteFunc(slices.Clone(t.Parts), func(part tensor.Part) bool {
		_, kept := s.Parts[part.Name]
		return !kept
	})
	for _, name := range slices.Sorted(maps.Keys(s.Parts)) {
		i, listed := names.Part(t, name), s.Parts[name]
		if i < 0 {
			t.Parts = append(t.Parts, tensor.Part{Name: name, Err: errAwaited})
		} else if own := stem + "/" + name + ".json"; changesTypeOrShape(&listed, &t.Parts[i]) && !e.files[own] {
			return sidecar.About(e.folder, stem+".json", fault.Malformed("it gives the part %q another dtype or shape; say that in %q", name, own))
		}
	}
	return nil
}

// checkParts checks a tensor that editOwner has changed, once its parts are edited.
func (e *editor) checkParts(stem string, before *tensor.Model) error {
	at := e.owners[stem]
	t := &e.tensors[at]
	for _, part := range t.Parts {
		if errors.Is(part.Err, errAwaited) {
			return sidecar.About(e.folder, stem+".json", sidecar.MissingPart(stem, part.Name))
		}
	}
	hasType := func(part tensor.Part) bool { return part.DType == t.DType }
	if at < len(before.Tensors) && t.DType != before.Tensors[at].DType && !slices.ContainsFunc(t.Parts, hasType) {
		return sidecar.About(e.folder, stem+".json", fault.Malformed("no part has its dtype, %q; change the part that holds the values too, in %q", t.DType, stem+"/"))
	}
	return nil
}

// editPart gives a part of the tensor owner the bytes of the .bin, if there is one, and has them read as s says.
func (e *editor) editPart(owner string, part *tensor.Part, stem string, s *sidecar.Sidecar) error {
	hasData, isNew := e.files[stem+".bin"], errors.Is(part.Err, errAwaited)
	if isNew && (!hasData || s.DType == nil || s.Shape == nil) || !hasData && !changesTypeOrShape(s, part) {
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
		return sidecar.About(e.folder, stem+".json", err)
	case hasData:
		edited = tensor.Part{Name: part.Name, DType: edited.DType, Shape: edited.Shape, Size: size}
		from, err := e.data(stem, &edited, array.Of(new(*part)).Raw())
		if err != nil {
			return err
		}
		if e.facts.From[owner] = from; from == nil {
			delete(e.facts.From, owner)
		}
	case size != part.Size && part.Err == nil:
		return sidecar.About(e.folder, stem+".json", fault.Malformed("%q %v takes %d bytes, but the source has %d (%q %v); a sidecar converts nothing, so put the new bytes in %q",
			edited.DType, edited.Shape, size, part.Size, part.DType, part.Shape, stem+".bin"))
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

// keepUnchanged puts the original back for each value that edited merely repeats, since JSON turns NaN and bytes into text.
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
