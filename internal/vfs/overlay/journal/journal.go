// Package journal keeps what an overlay's plain files cannot say: which files of the source were removed or moved,
// and which model the edits were made on. It is stored data, and docs/reference/journal.md has its format.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Name is that of the journal, at the top of the overlay.
const Name = ".tensorfs-journal"

// schema is that of new journals. One of schema 1 records no flags, has an older kind of fingerprint, and stays so.
const schema = 2

var sizeLimit = limit.Limit{Max: limit.HeaderBytes.Max, Unit: "bytes of journal"}

// A Head is the journal's first line.
type Head struct {
	Schema int `json:"schema"`
	Origin
	Nest bool `json:"nest"`
}

// An Origin is the model that an overlay was made on.
type Origin struct {
	Model    string   `json:"model"`              // a fingerprint of its tensors, after the flags
	Flags    []string `json:"flags,omitempty"`    // without the secrets of addresses
	Settings string   `json:"settings,omitempty"` // a digest of what the flags change besides tensors
}

// HasFlags reports whether the journal records the flags, of which there may have been none.
func (h *Head) HasFlags() bool { return h.Schema > 1 }

// A Record is about one path. A file of the overlay at that path takes precedence over it.
type Record struct {
	// Removed and From both hide the source's file or folder at that path. From gives it the bytes of another.
	Removed bool   `json:"removed,omitempty"`
	From    string `json:"from,omitempty"`
	// Was is the sidecar of the tensor that was moved here, for when none stands beside it.
	Was json.RawMessage `json:"was,omitempty"`
}

// Hides reports whether the source's own file or folder at the path is out of sight.
func (r Record) Hides() bool { return r.Removed || r.From != "" }

// IsZero reports whether the record says nothing.
func (r Record) IsZero() bool { return !r.Hides() && r.Was == nil }

// A line sets records, all or none.
type line struct {
	Paths map[string]Record `json:"paths,omitempty"`
	// Unless is the path of the overlay that the same operation takes away. While this line is the last,
	// it counts only if that path is gone: the writer may have been killed between the two.
	Unless string `json:"unless,omitempty"`
}

// A Journal is the sum of its lines. A nil one has no records.
type Journal struct {
	Head
	records map[string]Record
	moved   map[string]map[string]bool // the names that have a From, by folder
	size    int64                      // of the lines that count
}

func newJournal(head Head) *Journal {
	return &Journal{Head: head, records: map[string]Record{}, moved: map[string]map[string]bool{}}
}

// Read returns the journal of the overlay in dir, or nil if it has none.
func Read(dir string) (*Journal, error) {
	file, err := os.OpenFile(dir+"/"+Name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return read(dir, file)
}

func read(dir string, file *os.File) (*Journal, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if err := sizeLimit.Check(uint64(info.Size())); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	text, err := io.ReadAll(io.LimitReader(file, info.Size()))
	if err != nil || len(text) == 0 {
		return nil, err
	}
	j, err := parse(dir, text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return j, nil
}

func parse(dir string, text []byte) (*Journal, error) {
	j := newJournal(Head{})
	contentEnd := int64(len(bytes.TrimRight(text, " \t\r\n")))
	number := 0
	for lineText := range bytes.Lines(text) {
		number++
		var l line
		into := any(&l)
		if number == 1 {
			into = &j.Head
		}
		isLast := j.size+int64(len(lineText)) >= contentEnd
		err := json.Unmarshal(bytes.TrimPrefix(lineText, []byte("\ufeff")), into)
		switch {
		case err != nil && number > 1 && !bytes.HasSuffix(lineText, []byte("\n")): // the writer was killed in it
			return j, nil
		case err != nil && len(bytes.TrimSpace(lineText)) > 0:
			return nil, fault.Malformed("line %d: %w", number, err)
		case j.Schema < 1 || j.Schema > schema:
			return nil, fault.Unsupported("its schema is %d, and this tensorfs knows only 1 to %d", j.Schema, schema)
		case isLast && l.Unless != "" && exists(dir+"/"+l.Unless):
			return j, nil
		}
		for at := range l.Paths {
			if !fs.ValidPath(at) || at == "." {
				return nil, fault.Malformed("line %d: %.200q is no path of a tree", number, at)
			}
		}
		j.apply(l.Paths)
		j.size += int64(len(lineText))
	}
	return j, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (j *Journal) apply(changes map[string]Record) {
	for at, record := range changes {
		j.set(at, record)
	}
}

func (j *Journal) set(at string, record Record) {
	folder, name := path.Dir(at), path.Base(at)
	delete(j.moved[folder], name)
	if record.IsZero() {
		delete(j.records, at)
		return
	}
	j.records[at] = record
	if record.From != "" {
		if j.moved[folder] == nil {
			j.moved[folder] = map[string]bool{}
		}
		j.moved[folder][name] = true
	}
}

// At returns the record for a path. Most paths have the zero record.
func (j *Journal) At(path string) Record {
	if j == nil {
		return Record{}
	}
	return j.records[path]
}

// All gives every path that has a record.
func (j *Journal) All(yield func(string, Record) bool) {
	if j != nil {
		maps.All(j.records)(yield)
	}
}

// Subset returns a journal that has only the records of those paths.
func (j *Journal) Subset(paths []string) *Journal {
	subset := newJournal(j.Head)
	for _, at := range paths {
		subset.set(at, j.At(at))
	}
	return subset
}

// MovedInto returns the names in a folder, which is "." for the top, whose records have a From.
func (j *Journal) MovedInto(folder string) iter.Seq[string] { return maps.Keys(j.moved[folder]) }
