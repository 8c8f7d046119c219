package daemon

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
)

// notes adds to the model's notes what the mount cannot serve: a side file, or what needs a cache if there can be none.
func notes(m *model.Model) []string {
	notes := m.Notes()
	sideFiles := m.SideFiles()
	for _, file := range sideFiles {
		if file.Note != "" {
			notes = append(notes, file.Note)
		}
	}
	if i := slices.IndexFunc(sideFiles, func(file model.SideFile) bool { return file.Err != nil }); i >= 0 {
		notes.Addf("%s does not open in the safetensors view: %v", sideFiles[i].Path, sideFiles[i].Err)
	}
	if needsDecoding(m.Header().Tensors) {
		if _, err := m.Cache().Usage(); err != nil {
			notes.Addf("tensors that need decoding cannot be read: %v; mount with --cache-dir DIR", err)
		}
	}
	return notes
}

func needsDecoding(tensors []tensor.Tensor) bool {
	for i := range tensors {
		for j := range tensors[i].Parts {
			part := &tensors[i].Parts[j]
			if part.File != nil && len(part.Steps) > 0 || part.Computed != nil && isMadeOfDecoded(part) {
				return true
			}
		}
	}
	return false
}

// isMadeOfDecoded judges a part in pieces by its first few, as there may be millions.
func isMadeOfDecoded(whole *tensor.Part) bool {
	const maxPieces = 9
	seen := 0
	for part := range whole.Extents {
		seen++
		if len(part.Steps) > 0 || seen == maxPieces {
			return len(part.Steps) > 0
		}
	}
	return false
}
