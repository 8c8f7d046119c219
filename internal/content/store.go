// Package content turns a part into readable bytes: a slice of its file, or an
// entry of the cache that its steps were decoded into.
//
// Whatever can fail is tried in Open, so that a reader which exists has sound
// bytes for as long as the source stays unchanged.
package content

import (
	"cmp"
	"fmt"
	"io"
	"runtime"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/source"
)

// Store opens the parts of one model. It is safe for concurrent use.
type Store struct {
	entries  entries
	verify   bool
	verdicts verdicts
	decoders chan struct{} // a slot for each step that may run at once, which bounds memory
}

// NewStore returns a store that decodes into c.
func NewStore(c *cache.Cache, verify, mapped bool) *Store {
	return &Store{
		entries: entries{cache: c, mapped: mapped, byKey: map[string]*entry{}},
		verify:  verify,
		// More slots than cores, so that a small part need not wait for large ones.
		decoders: make(chan struct{}, runtime.NumCPU()+2),
	}
}

// Open checks and decodes a part. Its errors name the file.
func (s *Store) Open(part *tensor.Part) (Reader, error) {
	if part.Err != nil {
		return nil, part.Err
	}
	file := part.File.(source.File)
	if err := file.Check(); err != nil {
		return nil, Blame(part, err)
	}
	reader, err := s.open(file, part, len(part.Steps))
	return reader, Blame(part, err)
}

// Blame puts the name of the part's file before err, unless err is nil.
func Blame(part *tensor.Part, err error) error {
	if file, ok := part.File.(source.File); ok && err != nil {
		return fmt.Errorf("%s: %w", file.Path(), err)
	}
	return err
}

// open returns the part's bytes after its first steps.
func (s *Store) open(file source.File, part *tensor.Part, steps int) (Reader, error) {
	if steps == 0 {
		if err := s.checkStored(file, part); err != nil {
			return nil, err
		}
		return newStored(file, part.Offset, part.Length), nil
	}
	step := part.Steps[steps-1]
	e, err := s.entries.get(s.key(file, part, steps), step.Size(), func(dst io.WriterAt) error {
		if steps == 1 {
			return s.decodeStored(file, part, dst)
		}
		input, err := s.open(file, part, steps-1)
		if err != nil {
			return err
		}
		defer input.Close()
		return s.decode(step, dst, input)
	})
	if err != nil {
		return nil, err
	}
	return &decoded{e, file}, nil
}

// key names the part's bytes after its first steps. It holds the digest only
// if that is checked, so a mount that does not verify never vouches for one that does.
func (s *Store) key(file source.File, part *tensor.Part, steps int) string {
	key := fmt.Sprintf("%s range(%d,%d)", file.Identity(), part.Offset, part.Length)
	if s.checks(part) {
		key += fmt.Sprintf(" checked(%q)", part.Digest)
	}
	for _, step := range part.Steps[:steps] {
		key += " " + step.Key()
	}
	return key
}

func (s *Store) checks(part *tensor.Part) bool { return s.verify && Checkable(part.Digest) }

func (s *Store) checkStored(file source.File, part *tensor.Part) error {
	if !s.checks(part) {
		return nil
	}
	return s.verdicts.once(s.key(file, part, 0), func() error {
		return checkDigest(part.Digest, newStored(file, part.Offset, part.Length))
	})
}

// decodeStored runs the first step while another core checks the digest.
func (s *Store) decodeStored(file source.File, part *tensor.Part, dst io.WriterAt) error {
	checked := make(chan error, 1)
	go func() { checked <- s.checkStored(file, part) }()
	err := s.decode(part.Steps[0], dst, newStored(file, part.Offset, part.Length))
	return cmp.Or(<-checked, err)
}

func (s *Store) decode(step tensor.Step, dst io.WriterAt, input Reader) (err error) {
	s.decoders <- struct{}{}
	defer func() {
		<-s.decoders
		// Decoders read strangers' bytes: a slip in one costs that part, not the server.
		if cause := recover(); cause != nil {
			err = fault.Corrupt("the %s decoder failed: %v", step.Name(), cause)
		}
	}()
	return step.Decode(dst, io.NewSectionReader(input, 0, input.Size()))
}
