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
	kerasJSONFiles = []string{"config.json", "metadata.json"}
	kerasJSONBytes = limit.Limit{Max: 1 << 26, Unit: "bytes of JSON"}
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
	var stored tensor.Part
	if err := weights.SetRange(&stored, 0, weights.Size); err != nil {
		return nil, err
	}
	if !weights.IsStored() {
		return nil, fault.Unsupported("the member %q is compressed; unzip the archive and give that file", kerasWeights)
	}
	if end := stored.Offset + stored.Length; end > file.Size() {
		return nil, fault.TooShort(file.Size(), end)
	}
	model, err := parseRange(file, stored.Offset, stored.Length)
	if err != nil {
		return nil, fmt.Errorf("the member %q: %w", kerasWeights, err)
	}
	for _, name := range kerasJSONFiles {
		if member := findMember(members, name); member != nil {
			value, err := readJSON(member)
			if err != nil {
				return nil, fmt.Errorf("the member %q: %w", name, err)
			}
			addMetadata(model, name, value)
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

// readJSON returns a member's JSON value. If that is invalid, as when Python wrote NaN or Infinity, it returns the
// text.
func readJSON(member *archive.Member) (any, error) {
	if err := kerasJSONBytes.Check(uint64(member.Size)); err != nil {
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
