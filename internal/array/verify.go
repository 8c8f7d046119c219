package array

import (
	"context"
	"errors"
	"io"

	"tensorfs/formats/tensor"
)

// An Audit checks checksums that are too slow to check at every read, and reports whether they cover all of its array.
type Audit func(context.Context, *Store) (vouches bool, err error)

// Audited returns a, with an audit that only [Store.VerifyPieces] runs. It is for checksums that
// [tensor.Model.Guarded] cannot list, as they are found late or cover decoded bytes.
func (a *Array) Audited(audit Audit) *Array {
	audited := *a
	audited.audit = audit
	return &audited
}

// CheckDigest compares all of a's bytes with a digest that is [Checkable].
func (s *Store) CheckDigest(ctx context.Context, a *Array, digest *tensor.Digest) error {
	return withDigest(digest, discard{}, func(dst io.WriterAt) error { return s.copyAll(ctx, dst, a) })
}

// Verify reads, checks and decodes all of a part, whatever the cache already holds for it.
// The errors of a stored part leave the naming to the caller; those of a computed one name the piece's file.
func (s *Store) Verify(ctx context.Context, part *tensor.Part) error {
	return s.VerifyPieces(ctx, part, func(*tensor.Part) {})
}

// VerifyPieces is [Store.Verify], and gives unaudited each stored part that no [Audit] has vouched for.
func (s *Store) VerifyPieces(ctx context.Context, part *tensor.Part, unaudited func(*tensor.Part)) error {
	err := s.verifyArray(ctx, Of(part), unaudited)
	if b, namesFile := errors.AsType[blamed](err); namesFile && part.File != nil {
		return b.cause
	}
	return err
}

func (s *Store) verifyArray(ctx context.Context, a *Array, unaudited func(*tensor.Part)) error {
	if a.Err != nil {
		return a.Err
	}
	if a.audit != nil {
		if vouches, err := a.audit(ctx, s); err != nil {
			return a.blame(err)
		} else if vouches {
			unaudited = func(*tensor.Part) {}
		}
	}
	switch {
	case a.find != nil:
		found, err := a.find(ctx, s)
		if err != nil {
			return err
		}
		return s.verifyArray(ctx, found, unaudited)
	case a.stored != nil && s.checks(a.stored):
		unaudited(a.stored)
		return s.checkStored(ctx, a.stored)
	case a.stored != nil || a.isPartial:
		for part := range a.Extents {
			unaudited(part)
		}
		return s.copyAll(ctx, discard{}, a)
	}
	for input := range a.inputs {
		if a.fill != nil && input.stored != nil && input.audit == nil {
			unaudited(input.stored) // the step reads these bytes itself
		} else if err := s.verifyArray(ctx, input, unaudited); err != nil {
			return err
		}
	}
	switch {
	case a.fill != nil:
		return a.blame(a.fill(ctx, s, discard{}))
	case a.boxes != nil || a.ends != nil: // it is nothing but its pieces
		return nil
	}
	return s.copyAll(ctx, discard{}, a)
}

// blame names the file of a's first stored part.
func (a *Array) blame(err error) error {
	if err != nil {
		for part := range a.Extents {
			return NameFile(part, err)
		}
	}
	return err
}
