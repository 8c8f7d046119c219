package array

import (
	"cmp"
	"context"
	"errors"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/source"
	"tensorfs/internal/source/readahead"
	"tensorfs/internal/sys"
)

// stored returns a part's range of its file, unchecked.
func stored(part *tensor.Part) *Array {
	r := &storedRange{part: part, window: readahead.Window{Policy: storedPolicy}}
	return &Array{
		DType: tensor.Uint8, Shape: tensor.Shape{part.Length}, Size: part.Length,
		stored: part, mapped: true,
		open: func(context.Context, *Store) (opened, error) { return r, NameFile(part, fileOf(part).Check()) },
	}
}

func fileOf(part *tensor.Part) source.File { return part.File.(source.File) }

// storedPolicy keeps a disk or a server busy while the reader works. A window of 64 MiB covers 60 ms at
// a gigabyte a second, and the window starts small, so a reader of a few rows fetches little that it does not need.
var storedPolicy = readahead.Policy{MinRun: 512 << 10, Slack: 256 << 10, Factor: 16, MaxWindow: 64 << 20}

// A storedRange is an open range of a file. All readers of its array share it, so that frames which
// are decoded one by one count as one sequential read.
type storedRange struct {
	part   *tensor.Part
	window readahead.Window
}

// readAhead records a read, and starts to load what is likely to follow.
// For a reader of the mapping it also fills the page tables.
func (r *storedRange) readAhead(offset, length int64, isMapped bool) {
	from, to := r.window.Advance(offset, offset+length, r.part.Length)
	if from >= to {
		return
	}
	var mapped []byte
	if isMapped {
		mapped = fileOf(r.part).MappedRange(r.part.Offset+from, to-from)
	}
	go func() {
		fileOf(r.part).Prefetch(r.part.Offset+from, to-from)
		sys.Populate(mapped)
	}()
}

func (r *storedRange) read(ctx context.Context, p []byte, offset int64) error {
	r.readAhead(offset, int64(len(p)), false)
	return NameFile(r.part, fileOf(r.part).ReadFull(ctx, p, r.part.Offset+offset))
}

func (r *storedRange) mappedRange(_ context.Context, offset, length int64) ([]byte, error) {
	if err := fileOf(r.part).Check(); err != nil {
		return nil, NameFile(r.part, err)
	}
	data := fileOf(r.part).MappedRange(r.part.Offset+offset, length)
	if data != nil {
		r.readAhead(offset, length, true)
	}
	return data, nil
}

func (*storedRange) Close() error { return nil }

// checked makes opening a stored range check its digest first.
func checked(raw *Array) *Array {
	if !Checkable(raw.stored.Digest) {
		return raw
	}
	a := *raw
	a.open = func(ctx context.Context, s *Store) (opened, error) {
		if err := s.checkStored(ctx, raw.stored); err != nil {
			return nil, err
		}
		return raw.open(ctx, s)
	}
	return &a
}

// checks reports whether the store verifies the part's digest.
func (s *Store) checks(part *tensor.Part) bool { return s.verify && Checkable(part.Digest) }

// checkStored checks a digest of the stored bytes, once for all readers.
func (s *Store) checkStored(ctx context.Context, part *tensor.Part) error {
	if !s.checks(part) {
		return nil
	}
	key := string(appendStoredKey(nil, part, true))
	_, _, err := s.digests.Get(ctx, key, func() (none struct{}, _ error) {
		return none, s.CheckDigest(context.Background(), stored(part), part.Digest)
	})
	return NameFile(part, err)
}

// firstStep applies a part's first step to its stored range, and checks the digest.
// A digest of the stored bytes is checked on another core, while the step runs.
func firstStep(raw *Array) *Array {
	part := raw.stored
	a := Decoded(raw, part.Steps[0])
	decode := a.fill
	a.fill = func(ctx context.Context, s *Store, dst io.WriterAt) error {
		if s.checks(part) && part.Digest.Decoded {
			return withDigest(part.Digest, dst, func(dst io.WriterAt) error { return decode(ctx, s, dst) })
		}
		checkDone := make(chan error, 1)
		go func() { checkDone <- s.checkStored(ctx, part) }()
		decodeErr := decode(ctx, s, dst)
		checkErr := <-checkDone
		return cmp.Or(checkErr, decodeErr)
	}
	if step, seekable := part.Steps[0].(codec.Seekable); seekable && len(part.Steps) == 1 {
		return framed(a, raw, step)
	}
	return a
}

// sourceFiles has one part for each file that an array's bytes come from.
type sourceFiles []*tensor.Part

func (a *Array) sourceFiles() (all sourceFiles) {
	seen := map[tensor.File]bool{}
	for part := range a.Extents {
		if !seen[part.File] {
			seen[part.File] = true
			all = append(all, part)
		}
	}
	return all
}

// check fails once one of the files has been cut or rewritten.
func (all sourceFiles) check() error {
	for _, part := range all {
		if err := fileOf(part).Check(); err != nil {
			return NameFile(part, err)
		}
	}
	return nil
}

// nameFile puts the name of the first file before err.
func (all sourceFiles) nameFile(err error) error {
	if len(all) == 0 {
		return err
	}
	return NameFile(all[0], err)
}

// A fileError is an error that names its file.
type fileError struct {
	path  string
	cause error
}

func (e fileError) Error() string { return e.path + ": " + e.cause.Error() }
func (e fileError) Unwrap() error { return e.cause }

// NameFile puts the name of the part's file before err, unless err is nil or names a file already.
func NameFile(part *tensor.Part, err error) error {
	file, isFile := part.File.(source.File)
	if err == nil || !isFile || errors.As(err, new(fileError)) {
		return err
	}
	return fileError{file.Path(), err}
}
