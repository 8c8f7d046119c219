package convert

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"tensorfs/internal/model"
	"tensorfs/internal/model/fingerprint"
	"tensorfs/internal/source"
	"tensorfs/internal/write/atomicfile"
)

// peers makes sure that the files of the other parts belong to the same conversion.
//
// Comparing their shards would take as long as converting the whole model. So before a part publishes a shard,
// it leaves a [record] of it in a hidden folder, and the other parts go by that:
//
//   - The same record as they would leave: the shard is right.
//   - A record of another model: the shard is wrong.
//   - A record of the same model from other inputs, such as another copy: the shard is probably right, but the samples
//     of a fingerprint can miss a small edit. The part that completes the folder compares it.
//   - No record: the shard is compared at once, as are all files that are no shards.
//
// The part that completes the folder removes the records, which leaves the files of a single run.
type peers struct {
	job         *job
	folder      string // of the records
	fingerprint string
	inputs      string
	unchecked   []output // the other parts' outputs, less those that are known to be right
}

// A record says what a shard was written from.
type record struct {
	// Model is a digest of the model's fingerprint and the shard's header.
	Model string `json:"model"`
	// Inputs is a digest of the flags, the program's version, and which versions of which files were read.
	Inputs string `json:"inputs"`
}

func (j *job) newPeers(others []output) (*peers, error) {
	sampled, err := fingerprint.Of(j.ctx, j.model)
	if err != nil {
		return nil, inSource(err)
	}
	folder, name := filepath.Split(j.options.Out)
	return &peers{
		job:         j,
		folder:      folder + ".tensorfs-parts-" + digest(name),
		fingerprint: sampled,
		inputs:      describeInputs(j.model),
		unchecked:   others,
	}, nil
}

func digest(texts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", texts))
	return hex.EncodeToString(sum[:12])
}

func describeInputs(m *model.Model) string {
	var inputs []string
	for _, file := range m.Files() {
		inputs = append(inputs, source.SharedIdentity(file))
	}
	slices.Sort(inputs)
	if build, ok := debug.ReadBuildInfo(); ok {
		inputs = append(inputs, build.Main.Version)
	}
	return digest(append(inputs, m.Flags()...)...)
}

func (p *peers) recordOf(shard output) record {
	return record{Model: digest(p.fingerprint, string(shard.shard.Header)), Inputs: p.inputs}
}

// recordPath does not depend on how a part spells the folder.
func (p *peers) recordPath(shard output) string {
	folder, _ := filepath.Split(p.job.options.Out)
	return p.folder + "/" + digest(strings.TrimPrefix(shard.path, folder))
}

// record leaves a record of each shard among outputs.
func (p *peers) record(outputs []output) error {
	if err := os.MkdirAll(p.folder, 0o777); err != nil {
		return err
	}
	for _, out := range outputs {
		if !out.isShard() {
			continue
		}
		text, err := json.Marshal(p.recordOf(out))
		if err != nil {
			return err
		}
		if err := atomicfile.Write(p.recordPath(out), bytes.NewReader(text)); err != nil {
			return err
		}
	}
	return nil
}

// forget removes the records of outputs. Another run may have won the race to write one of those shards.
func (p *peers) forget(outputs []output) {
	for _, out := range outputs {
		_ = os.Remove(p.recordPath(out)) // only shards have one
	}
}

func (p *peers) readRecord(out output) (found record, exists bool) {
	if !out.isShard() {
		return record{}, false
	}
	text, err := os.ReadFile(p.recordPath(out))
	return found, err == nil && json.Unmarshal(text, &found) == nil
}

// A survey sorts the unchecked outputs by what the folder shows of them.
type survey struct {
	absent     []output
	unrecorded []output
	doubtful   []output // written from other inputs
}

func (p *peers) survey() (s survey, err error) {
	for _, out := range p.unchecked {
		if !exists(out) {
			s.absent = append(s.absent, out)
			continue
		}
		found, isRecorded := p.readRecord(out)
		switch {
		case !mayMatch(out) || isRecorded && found.Model != p.recordOf(out).Model:
			return survey{}, errForeign(out.path)
		case !isRecorded:
			s.unrecorded = append(s.unrecorded, out)
		case found.Inputs != p.inputs:
			s.doubtful = append(s.doubtful, out)
		}
	}
	return s, nil
}

// isLast reports whether no shard of another part is missing.
func (s survey) isLast() bool { return !slices.ContainsFunc(s.absent, output.isShard) }

// check fails if a file that another part has published so far is not from this conversion.
func (p *peers) check() error {
	s, err := p.survey()
	if err != nil {
		return err
	}
	return p.compare(s)
}

func (p *peers) compare(s survey) error {
	if !s.isLast() {
		p.unchecked = slices.Concat(s.absent, s.doubtful)
		return p.job.compareFiles(s.unrecorded)
	}
	for _, out := range s.doubtful {
		p.job.notes.add(out.path, "compared in full, since another part wrote it from other files or flags")
	}
	p.unchecked = s.absent
	return p.job.compareFiles(slices.Concat(s.unrecorded, s.doubtful))
}

// finish is [peers.check] for a part whose own files are all there. If the folder is complete, it removes the records.
func (p *peers) finish() error {
	s, err := p.survey()
	if err != nil {
		return err
	}
	if _, err := os.Stat(p.folder); s.isLast() && os.IsNotExist(err) {
		return nil // another part has checked the complete folder
	}
	if err := p.compare(s); err != nil || !s.isLast() {
		return err
	}
	// The rename takes all records away at once, so that no other part sees only some of them.
	removed := p.folder + "-" + rand.Text()
	if os.Rename(p.folder, removed) == nil { // else another part was quicker
		_ = os.RemoveAll(removed) // what stays is hidden, and nothing reads it
	}
	return nil
}
