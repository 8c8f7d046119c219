package writable

import (
	"encoding/json"
	"io"
	"maps"
	"strings"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/vfs/tree"
)

// describe returns the sidecar that the tensor at a path takes with it when it moves: that of a .bin, or of a folder
// of parts. It is nil for other paths. It needs d.mu.
func (d *Folder) describe(at string, isFolder bool) json.RawMessage {
	stem := at
	if !isFolder {
		var isData bool
		stem, isData = strings.CutSuffix(at, ".bin")
		if !isData {
			return d.journal.At(at).Was // a tensor may be passing through that name
		}
	}
	keys := map[string]json.RawMessage{}
	for _, text := range d.sidecarTexts(at, stem+".json") {
		_ = sidecar.ParseJSON(text, &keys) // what cannot be read says nothing
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool {
		switch key {
		case "dtype", "shape", "nbytes", "block", "attributes":
			return false
		case "layout", "parts":
			return !isFolder
		}
		return true
	})
	if keys["dtype"] == nil || keys["shape"] == nil || isFolder && keys["parts"] == nil {
		return nil
	}
	text, _ := json.Marshal(keys) // they were read as JSON
	return text
}

// sidecarTexts returns what is said of the tensor at a path. A later text overrides the keys of an earlier one.
func (d *Folder) sidecarTexts(at, sidecarPath string) (texts [][]byte) {
	if was := d.journal.At(at).Was; was != nil {
		texts = append(texts, was)
	} else if node, found := d.paths.Find(sidecarPath); found {
		texts = append(texts, d.sourceText(node))
	}
	switch loc, err := d.locate(sidecarPath); {
	case err != nil:
	case loc.own != nil:
		text, _ := sidecar.ReadText(d.diskPath(sidecarPath))
		texts = append(texts, text)
	case loc.from != sidecarPath:
		texts = append(texts, d.sourceText(loc.node))
	}
	return texts
}

func (d *Folder) sourceText(node tree.Node) (text []byte) {
	if section := d.paths.Text(node); section != nil {
		text, _ = io.ReadAll(section) // it is in memory
	}
	return text
}

// expectedSize returns the size that its sidecar gives the .bin at a path. It needs d.mu.
func (d *Folder) expectedSize(at string) (size int64, isKnown bool) {
	if !strings.HasSuffix(at, ".bin") {
		return 0, false
	}
	s, err := sidecar.ParsePartial(d.describe(at, false))
	if err != nil || s.DType == nil {
		return 0, false
	}
	size, err = sidecar.SizeOf(s.Type(), s.Shape, s.NBytes)
	return size, err == nil
}
