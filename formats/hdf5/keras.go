package hdf5

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/archive"
)

const (
	zipMagic     = "PK\x03\x04"
	kerasWeights = "model.weights.h5"
)

var (
	kerasNotes     = []string{"config.json", "metadata.json"}
	kerasNoteBytes = limit.Limit{Max: 1 << 26, Unit: "bytes of JSON"}
)

func parseKeras(file tensor.File) (*tensor.Model, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	weights := findMember(members, kerasWeights)
	if weights == nil {
		return nil, fault.Unsupported("the archive has no member %q", kerasWeights)
	}
	var place tensor.Part
	if err := weights.Place(&place, 0, weights.Size); err != nil {
		return nil, err
	}
	if !weights.IsStored() {
		return nil, fault.Unsupported("the member %q is compressed; unzip the archive and give that file", kerasWeights)
	}
	if end := place.Offset + place.Length; end > file.Size() {
		return nil, fault.TooShort(file.Size(), end)
	}
	model, err := parseRange(file, place.Offset, place.Length)
	if err != nil {
		return nil, fmt.Errorf("the member %q: %w", kerasWeights, err)
	}
	for _, name := range kerasNotes {
		if member := findMember(members, name); member != nil {
			note, err := readNote(member)
			if err != nil {
				return nil, fmt.Errorf("the member %q: %w", name, err)
			}
			addMetadata(model, name, note)
		}
	}
	model.Guarded = archive.Guarded(members)
	return model, nil
}

func findMember(members []*archive.Member, name string) *archive.Member {
	if i := slices.IndexFunc(members, func(m *archive.Member) bool { return m.Name == name }); i >= 0 {
		return members[i]
	}
	return nil
}

// readNote returns a member's JSON value, or its text: Python writes NaN and Infinity, which JSON lacks.
func readNote(member *archive.Member) (any, error) {
	if err := kerasNoteBytes.Check(uint64(member.Size)); err != nil {
		return nil, err
	}
	stream, err := member.Open()
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(stream)
	if err != nil {
		return nil, fault.Malformed("%w", err)
	}
	if !json.Valid(text) {
		return string(text), nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	err = decoder.Decode(&value)
	return value, err
}
