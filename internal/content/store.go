// Package content turns a part into readable bytes: a slice of its file, or an
// entry of the cache that its steps were decoded into.
//
// Whatever can fail is tried in Open, so that a reader which exists has sound
// bytes for as long as the source stays unchanged. Only the frames of a seekable
// part without a digest wait until they are read.
package content

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"sync"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/source"
)

// Store opens the parts of one model. It is safe for concurrent use.
type Store struct {
	entries  entries
	verify   bool
	digests  verdicts[struct{}]
	frames   verdicts[[]codec.Frame]
	decoders chan struct{} // a slot for each step that may run at once, which bounds memory
	// The cache's limit may change, but the kernel wants all opens of one file served in the same way.
	firstLimit func() int64
}

// NewStore returns a store that decodes into c.
func NewStore(c *cache.Cache, verify, mapped bool) *Store {
	return &Store{
		entries:    entries{cache: c, mapped: mapped, holders: holders{busy: map[io.Closer]bool{}}, byKey: map[string]*entry{}},
		verify:     verify,
		firstLimit: sync.OnceValue(func() int64 { return c.Stats().Limit }),
		// More slots than cores, so that a small part need not wait for large ones.
		decoders: make(chan struct{}, runtime.GOMAXPROCS(0)+2),
	}
}

// Open checks and decodes a part. Its errors name the file.
func (s *Store) Open(part *tensor.Part) (Reader, error) {
	if part.Err != nil {
		return nil, part.Err
	}
	if err := CheckSource(part); err != nil {
		return nil, err
	}
	reader, err := s.open(part, len(part.Steps))
	return reader, Blame(part, err)
}

// CheckSource fails once the part's file has been cut or rewritten.
func CheckSource(part *tensor.Part) error { return Blame(part, fileOf(part).Check()) }

// Blame puts the name of the part's file before err, unless err is nil.
func Blame(part *tensor.Part, err error) error {
	if file, ok := part.File.(source.File); ok && err != nil {
		return fmt.Errorf("%s: %w", file.Path(), err)
	}
	return err
}

// open returns the part's bytes after its first steps.
func (s *Store) open(part *tensor.Part, steps int) (Reader, error) {
	if steps == 0 {
		if err := s.checkStored(part); err != nil {
			return nil, err
		}
		return storedOf(part), nil
	}
	if step, seekable := s.byFrames(part); seekable {
		return s.openFramed(part, step)
	}
	e, err := s.entries.get(s.key(part, steps), part.Steps[steps-1].Size(), func(dst io.WriterAt) error {
		return s.decodeStep(part, steps-1, dst)
	})
	if err != nil {
		return nil, err
	}
	return &decoded{e, fileOf(part)}, nil
}

func (s *Store) decodeStep(part *tensor.Part, step int, dst io.WriterAt) error {
	if step == 0 {
		return s.decodeFirst(part, dst)
	}
	input, err := s.open(part, step)
	if err != nil {
		return err
	}
	defer input.Close()
	return s.decode(part.Steps[step], dst, input)
}

// Verify reads, checks and decodes a whole part, whatever the cache already holds for it.
func (s *Store) Verify(part *tensor.Part) error {
	switch {
	case part.Err != nil:
		return part.Err
	case len(part.Steps) == 0 && s.checks(part):
		return s.checkStored(part)
	case len(part.Steps) == 0:
		return copyAll(discard{}, storedOf(part))
	}
	for step := range part.Steps {
		if err := s.decodeStep(part, step, discard{}); err != nil {
			return err
		}
	}
	return nil
}

// key names the part's bytes after its first steps. It holds the digest only
// if that is checked, so a mount that does not verify never vouches for one that does.
func (s *Store) key(part *tensor.Part, steps int) string {
	key := fmt.Sprintf("%s range(%d,%d)", fileOf(part).Identity(), part.Offset, part.Length)
	if s.checks(part) {
		key += fmt.Sprintf(" checked(%q)", part.Digest)
	}
	for _, step := range part.Steps[:steps] {
		key += " " + step.Key()
	}
	return key
}

func (s *Store) checks(part *tensor.Part) bool { return s.verify && Checkable(part.Digest) }

// checkStored checks a digest of the stored bytes, if the part has one.
func (s *Store) checkStored(part *tensor.Part) error {
	if !s.checks(part) || part.Digest.Decoded && len(part.Steps) > 0 {
		return nil
	}
	_, err := s.digests.once(s.key(part, 0), func() (struct{}, error) {
		return struct{}{}, checked(part.Digest, discard{}, func(dst io.WriterAt) error { return copyAll(dst, storedOf(part)) })
	})
	return err
}

// decodeFirst runs the first step and checks the digest, of its input on another core.
func (s *Store) decodeFirst(part *tensor.Part, dst io.WriterAt) error {
	decode := func(dst io.WriterAt) error { return s.decode(part.Steps[0], dst, storedOf(part)) }
	if s.checks(part) && part.Digest.Decoded {
		return checked(part.Digest, dst, decode)
	}
	verdict := make(chan error, 1)
	go func() { verdict <- s.checkStored(part) }()
	err := decode(dst)
	return cmp.Or(<-verdict, err)
}

func (s *Store) decode(step tensor.Step, dst io.WriterAt, input Reader) error {
	return s.run(step.Name(), func() error { return step.Decode(dst, Section(input)) })
}

// run gives a decoder its slot.
func (s *Store) run(name string, decoder func() error) (err error) {
	s.decoders <- struct{}{}
	defer func() { <-s.decoders }()
	defer codec.Contain(name, &err)
	return decoder()
}
