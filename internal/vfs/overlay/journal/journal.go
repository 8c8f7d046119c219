// Package journal keeps what an overlay's plain files cannot say: which files of the source were removed or moved,
// and which model the edits were made on. It is stored data, and docs/editing.md has its format.
package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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

const schema = 1

// A Head is the journal's first line.
type Head struct {
	Schema int    `json:"schema"`
	Model  string `json:"model"` // a fingerprint
	Nest   bool   `json:"nest"`
}

// An Entry is about one path. A file of the overlay at that path comes before it.
type Entry struct {
	// Removed and From both hide the source's file or folder at that path. From gives it the bytes of another.
	Removed bool   `json:"removed,omitempty"`
	From    string `json:"from,omitempty"`
	// Was is the sidecar of the tensor that was moved here, for when none stands beside it.
	Was json.RawMessage `json:"was,omitempty"`
}

// Hides reports whether the source's own entry at the path is out of sight.
func (e Entry) Hides() bool { return e.Removed || e.From != "" }

// A line sets entries, all or none.
type line struct {
	Paths map[string]Entry `json:"paths,omitempty"`
	// Unless is the path of the overlay that the same operation takes away. While this line is the last,
	// it counts only if that path is gone: the writer may have been killed between the two.
	Unless string `json:"unless,omitempty"`
}

// A Journal is the sum of its lines. A nil one has no entries.
type Journal struct {
	Head
	entries map[string]Entry
	moved   map[string]map[string]bool // the names that have a From, by folder
	size    int64                      // of the lines that count
}

// Read returns the journal of the overlay in dir, or nil if it has none.
func Read(dir string) (*Journal, error) {
	file, err := os.OpenFile(dir+"/"+Name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return read(dir, file)
}

func read(dir string, file *os.File) (*Journal, error) {
	text, err := io.ReadAll(io.LimitReader(file, limit.HeaderBytes.Max+1))
	if err = cmp.Or(err, limit.HeaderBytes.Check(uint64(len(text)))); err != nil || len(text) == 0 {
		return nil, err
	}
	j, number := new(Journal), 0
	for each := range bytes.Lines(text) {
		var l line
		into := any(&l)
		if number++; number == 1 {
			into = &j.Head
		}
		isLast := len(bytes.TrimSpace(text[j.size+int64(len(each)):])) == 0
		err := json.Unmarshal(bytes.TrimPrefix(each, []byte("\ufeff")), into)
		switch {
		case err != nil && number > 1 && !bytes.HasSuffix(each, []byte("\n")): // the writer was killed in it
			return j, nil
		case err != nil && len(bytes.TrimSpace(each)) > 0:
			return nil, fault.Malformed("%s: line %d: %w", file.Name(), number, err)
		case j.Schema != schema:
			return nil, fault.Unsupported("%s: its schema is %d, and this tensorfs knows only %d", file.Name(), j.Schema, schema)
		case isLast && l.Unless != "" && exists(dir+"/"+l.Unless):
			return j, nil
		}
		for at := range l.Paths {
			if !fs.ValidPath(at) || at == "." {
				return nil, fault.Malformed("%s: line %d: %.200q is no path of a tree", file.Name(), number, at)
			}
		}
		j.apply(l.Paths)
		j.size += int64(len(each))
	}
	return j, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (j *Journal) apply(changes map[string]Entry) {
	if j.entries == nil {
		j.entries, j.moved = map[string]Entry{}, map[string]map[string]bool{}
	}
	for at, entry := range changes {
		dir, name := path.Dir(at), path.Base(at)
		delete(j.moved[dir], name)
		if j.entries[at] = entry; !entry.Hides() && entry.Was == nil {
			delete(j.entries, at)
		} else if entry.From != "" && j.moved[dir] == nil {
			j.moved[dir] = map[string]bool{name: true}
		} else if entry.From != "" {
			j.moved[dir][name] = true
		}
	}
}

// At returns the entry for a path, which is empty as a rule.
func (j *Journal) At(path string) Entry {
	if j == nil {
		return Entry{}
	}
	return j.entries[path]
}

// All gives every path that has an entry.
func (j *Journal) All(yield func(string, Entry) bool) {
	if j != nil {
		maps.All(j.entries)(yield)
	}
}

// MovedInto returns the names in a folder, which is "." for the top, whose entries have a From.
func (j *Journal) MovedInto(folder string) iter.Seq[string] { return maps.Keys(j.moved[folder]) }
