package overlay

import (
	"encoding/json"
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/transform"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// addMovedFiles lets the files that the journal has moved stand in the overlay, as if they had been copied there.
func (e *editor) addMovedFiles() {
	for at, record := range e.journal.All {
		if record.From != "" && !e.files[at] && isTensorFile(at) {
			e.files[at] = true
			e.moved[at] = record.From
		}
	}
}

// removeTensors takes out the tensors whose data is gone. It returns the stems of the parts that are gone while
// others of their tensor stay.
func (e *editor) removeTensors() (missingParts []string) {
	gone := map[int][]string{} // stems, by the index of their tensor
	for at, record := range e.journal.All {
		stem, isData := strings.CutSuffix(at, ".bin")
		if !isData || !record.Hides() || e.files[at] {
			continue
		}
		if to, found := e.find(stem); found && (to.isPart || e.tensors[to.index].Layout == tensor.Dense) {
			gone[to.index] = append(gone[to.index], stem)
		}
	}
	for index, stems := range gone {
		switch t := &e.tensors[index]; {
		case t.Layout != tensor.Dense && e.files[path.Dir(stems[0])+".bin"]: // it was made dense
		case len(stems) == len(t.Parts):
			e.removed[index] = true
			delete(e.names, t.Name)
			delete(e.facts.From, t.Name)
		default:
			missingParts = append(missingParts, stems...)
		}
	}
	slices.Sort(missingParts)
	return missingParts
}

// isOwnerFolder reports whether a path that has a Was is the moved folder of a tensor's parts.
func (e *editor) isOwnerFolder(at string) bool {
	var was struct{ Parts map[string]json.RawMessage }
	return json.Unmarshal(e.journal.At(at).Was, &was) == nil && was.Parts != nil
}

// was returns the sidecar that the data at stem had where it was moved from, or nil.
func (e *editor) was(stem string) json.RawMessage {
	switch {
	case e.files[stem+".bin"]:
		return e.journal.At(stem + ".bin").Was
	case e.isOwnerFolder(stem):
		return e.journal.At(stem).Was
	}
	return nil
}

// movedDescription parses what [editor.was] returns. It refuses data that was moved beside a sidecar of the source
// which gives another type or shape.
func (e *editor) movedDescription(stem string) (sidecar.Sidecar, error) {
	was := e.was(stem)
	if was == nil {
		return sidecar.Sidecar{}, nil
	}
	s, err := sidecar.ParsePartial(was)
	if err != nil {
		return s, sidecar.InFile(e.folder, journal.Name, err)
	}
	to, found := e.find(stem)
	if !found || e.files[stem+".json"] || e.journal.At(stem+".json").Hides() {
		return s, nil
	}
	t := &e.tensors[to.index]
	described := &tensor.Part{DType: t.DType, Shape: t.Shape}
	if to.isPart {
		described = &t.Parts[names.Part(t, to.part)]
	}
	if changesTypeOrShape(&s, described) {
		dtype, shape := typeAndShape(&s, described.DType, described.Shape)
		return s, e.malformed(stem+".bin",
			"it was moved here as %q %v, but the sidecar beside it says %q %v; "+
				"move its own sidecar too, or edit this one", dtype, shape, described.DType, described.Shape)
	}
	return s, nil
}

// movedNode returns the source's file whose bytes a moved one has.
func (e *editor) movedNode(at string) (tree.Node, error) {
	node, found := e.layouts[0].Find(e.moved[at])
	if !found || e.layouts[0].Kind(node) == tree.Folder {
		return 0, fault.Malformed("it was moved from %.200q, which the source does not have", e.moved[at])
	}
	return node, nil
}

// text returns a JSON file of the overlay.
func (e *editor) text(at string) ([]byte, error) {
	if e.moved[at] == "" {
		return sidecar.ReadText(e.folder.Path(at))
	}
	node, err := e.movedNode(at)
	if err != nil {
		return nil, err
	}
	if text := e.layouts[0].Text(node); text != nil {
		return io.ReadAll(text)
	}
	return nil, fault.Malformed("it holds the bytes of %.200q, and no JSON", e.moved[at])
}

// attachData gives part, which has its type, shape and size, the bytes of the .bin at stem. If those were moved there,
// it returns the stored tensors that they come from.
func (e *editor) attachData(stem string, part, replaced *tensor.Part) (from []string, err error) {
	at := stem + ".bin"
	if e.moved[at] == "" {
		file, err := e.openFile(at)
		if err == nil {
			err = sidecar.CheckSize(file.Size(), part)
		}
		part.File = overlayFile{File: file, replaced: replaced}
		part.Length = part.Size
		return nil, sidecar.InFile(e.folder, at, err)
	}
	node, err := e.movedNode(at)
	if err != nil {
		return nil, sidecar.InFile(e.folder, at, err)
	}
	moved := e.layouts[0].Part(node)
	if moved == nil {
		text, _ := e.text(at)
		moved = model.SideFile{File: source.Made("overlay:"+at, text)}.Part()
	} else if position, _, found := e.layouts[0].AtFileOrStem(e.moved[at]); found {
		from = transform.Stored(e.base.Model, &e.base.Header().Tensors[position])
	}
	if err := sidecar.CheckSize(moved.Size, part); err != nil && moved.Err == nil {
		return nil, sidecar.InFile(e.folder, at, err)
	}
	*part = retyped(*moved, part)
	return from, nil
}

// retyped returns the same bytes under the name, type and shape of as.
func retyped(part tensor.Part, as *tensor.Part) tensor.Part {
	part.Name = as.Name
	part.DType = as.DType
	part.Shape = as.Shape
	return part
}
