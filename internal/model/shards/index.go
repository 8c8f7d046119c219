package shards

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// shardIndex is Hugging Face's model.safetensors.index.json, or Keras's model.weights.json.
type shardIndex struct {
	Metadata  any        `json:"metadata"`
	WeightMap *weightMap `json:"weight_map"`
}

// A weightMap gives each tensor's file or, as Keras has it, the files of each
// group of tensors. As a Go map it would take more memory than the tensors that it lists.
type weightMap struct {
	assignments []assignment // sorted by tensor
	grouped     []string     // the files of all groups
}

// An assignment says which file holds a tensor.
type assignment struct {
	tensor string
	file   *string // shared by the tensors of one file
}

// readIndex reads an index once, although both choosing and joining ask for it.
func (r *Reader) readIndex(file tensor.File) (*shardIndex, error) {
	if index := r.indexes[file]; index != nil {
		return index, nil
	}
	if err := limit.HeaderBytes.Check(uint64(file.Size())); err != nil {
		return nil, err
	}
	watched := &fault.WatchedFile{File: file}
	text := transform.NewReader(io.NewSectionReader(watched, 0, file.Size()), unicode.BOMOverride(transform.Nop))
	decoder := json.NewDecoder(text)
	decoder.UseNumber()
	var index shardIndex
	err := decoder.Decode(&index)
	switch {
	case watched.Failure != nil:
		return nil, watched.Failure
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fault.Truncated("it has %d bytes, and ends in the middle of its JSON", file.Size())
	case err != nil:
		return nil, fault.Malformed("not a valid shard index: %w", err)
	}
	if index.WeightMap == nil {
		return nil,
			fault.Malformed(`this JSON has no "weight_map", so it is no shard index; give the model's file or folder`)
	}
	if r.indexes == nil {
		r.indexes = map[tensor.File]*shardIndex{}
	}
	r.indexes[file] = &index
	return &index, nil
}

// UnmarshalJSON walks text that encoding/json has found valid. If a tensor is listed twice, the last counts.
func (w *weightMap) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		return errors.New(`its "weight_map" is not an object`)
	}
	w.assignments = make([]assignment, 0, min(int64(bytes.Count(text, []byte{':'})), limit.Tensors.Max))
	files := map[string]*string{}
	for text = toNextValue(text[1:]); text[0] != '}'; {
		name, value, err := cutString(text)
		if err != nil {
			return err
		}
		if value[0] == '[' {
			var group []string
			if text, err = cutValue(value, &group); err != nil {
				return err
			}
			w.grouped = append(w.grouped, group...)
			continue
		}
		var file []byte
		if file, text, err = cutString(value); err != nil {
			return err
		}
		if files[string(file)] == nil {
			files[string(file)] = new(string(file))
		}
		w.assignments = append(w.assignments, assignment{tensor: string(name), file: files[string(file)]})
		if err := limit.Tensors.Check(uint64(len(w.assignments))); err != nil {
			return err
		}
	}
	slices.SortStableFunc(w.assignments, func(a, b assignment) int { return strings.Compare(a.tensor, b.tensor) })
	slices.Reverse(w.assignments) // compacting keeps the first of each run
	w.assignments = slices.CompactFunc(w.assignments, func(a, b assignment) bool { return a.tensor == b.tensor })
	slices.Reverse(w.assignments)
	return nil
}

func toNextValue(text []byte) []byte { return bytes.TrimLeft(text, " \t\r\n:,") }

// cutString is cutValue for a string, and allocates nothing for one without escapes.
func cutString(text []byte) (value, rest []byte, err error) {
	if text[0] == '"' {
		value, rest, _ = bytes.Cut(text[1:], []byte{'"'})
		if bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value) {
			return value, toNextValue(rest), nil
		}
	}
	var decoded string
	rest, err = cutValue(text, &decoded)
	return []byte(decoded), rest, err
}

// cutValue decodes the value that text starts with, and returns the text from the next one.
func cutValue(text []byte, into any) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(into)
	return toNextValue(text[decoder.InputOffset():]), err
}

// joinWithDots rewrites the names of a Flax index, which joins keys with slashes.
func (w *weightMap) joinWithDots() {
	for i := range w.assignments {
		w.assignments[i].tensor = strings.ReplaceAll(w.assignments[i].tensor, "/", ".")
	}
	slices.SortFunc(w.assignments, func(a, b assignment) int { return strings.Compare(a.tensor, b.tensor) })
}

// find returns the position of a tensor in assignments.
func (w *weightMap) find(name string) (int, bool) {
	return slices.BinarySearchFunc(w.assignments, name, func(a assignment, name string) int {
		return strings.Compare(a.tensor, name)
	})
}

// files returns the names of the shards, sorted.
func (w *weightMap) files() []string {
	names := map[string]bool{}
	for _, a := range w.assignments {
		names[*a.file] = true
	}
	for _, name := range w.grouped {
		names[name] = true
	}
	return slices.Sorted(maps.Keys(names))
}
