package array

import (
	"context"
	"errors"
	"io"

	"tensorfs/formats/tensor"
)

// An Audit checks checksums that are too slow to check at every read, and reports whether they cover all of its array.
type Audit func(context.Context, *Store) (coversAll bool, err error)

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

// copyAll writes all of a's bytes to dst, in order.
func (s *Store) copyAll(ctx context.Context, dst io.WriterAt, a *Array) error {
	r, err := s.Open(ctx, a)
	if err != nil {
		return err
	}
	defer r.Close()
	scratch := scratchBuffers.Get().(*[scratchBytes]byte)
	defer scratchBuffers.Put(scratch)
	_, err = io.CopyBuffer(io.NewOffsetWriter(dst, 0), r.Section(ctx), scratch[:])
	return err
}

// Verify reads, checks and decodes all of a part, whatever the cache already holds for it.
// The errors of a stored part leave the naming to the caller; those of a computed one name the piece's file.
func (s *Store) Verify(ctx context.Context, part *tensor.Part) error {
	return s.VerifyPieces(ctx, part, func(*tensor.Part) {})
}

// VerifyPieces is [Store.Verify], and also calls unaudited with each stored part that no [Audit] covers.
func (s *Store) VerifyPieces(ctx context.Context, part *tensor.Part, unaudited func(*tensor.Part)) error {
	err := s.verifyArray(ctx, Of(part), unaudited)
	if named, namesFile := errors.AsType[fileError](err); namesFile && part.File != nil {
		return named.cause
	}
	return err
}

func (s *Store) verifyArray(ctx context.Context, a *Array, unaudited func(*tensor.Part)) error {
	if a.Err != nil {
		return a.Err
	}
	if a.audit != nil {
		coversAll, err := a.audit(ctx, s)
		if err != nil {
			return a.nameFile(err)
		}
		if coversAll {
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
		return a.nameFile(a.fill(ctx, s, discard{}))
	case a.boxes != nil || a.ends != nil: // it is nothing but its pieces
		return nil
	}
	return s.copyAll(ctx, discard{}, a)
}

// nameFile puts the name of the file of a's first extent before err.
func (a *Array) nameFile(err error) error {
	if err != nil {
		for part := range a.Extents {
			return NameFile(part, err)
		}
	}
	return err
}
