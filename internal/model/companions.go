package model

import (
	"slices"

	"tensorfs/internal/model/companion"
)

// Companions opens what a loader needs beside the model.
func (m *Model) Companions() []companion.Entry {
	entries := companion.Find(m.folder, m.main.Name(), m.header.Tensors)
	if i := slices.IndexFunc(entries, func(entry companion.Entry) bool { return entry.Err != nil }); i >= 0 {
		m.note("%s does not open in the safetensors view: %v", entries[i].Path, entries[i].Err)
	}
	given, _ := m.folder.Given()
	given.HeadersRead(nil)
	m.folder.HeadersRead(nil)
	return entries
}
