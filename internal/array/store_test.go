package array_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/sourcetest"
)

func storedPart(t *testing.T, data []byte, steps ...tensor.Step) *tensor.Part {
	file := sourcetest.Open(t, fixture.Write(t, data, t.TempDir(), "model"), true)
	part := &tensor.Part{File: file, Length: int64(len(data)), Size: int64(len(data)), Steps: steps}
	for _, step := range steps {
		part.Size = step.Size()
	}
	return part
}

func readAll(store *array.Store, part *tensor.Part) ([]byte, error) {
	reader, err := store.Open(context.Background(), array.Of(part))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader.Section(context.Background()))
}

// spy is a step that counts its runs, and may misbehave in place of them.
type spy struct {
	tensor.Step
	runs    atomic.Int64
	before  func()
	instead func() error
}

func (s *spy) Decode(dst io.WriterAt, src *io.SectionReader) error {
	s.runs.Add(1)
	if s.before != nil {
		s.before()
	}
	if s.instead != nil {
		return s.instead()
	}
	return s.Step.Decode(dst, src)
}

func TestStepsApplyInOrder(t *testing.T) {
	part := storedPart(t, []byte("abcdefgh"), codec.Swap(8, 2), codec.Gather(2, 2, tensor.Shape{2}, []int64{4}))
	got, err := readAll(array.NewStore(fixture.Cache(t, 0), true, true), part)
	if string(got) != "dchg" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAPartTooLargeToKeepIsDecodedOnceWhileInUse(t *testing.T) {
	data := fixture.Random(1, 1<<20)
	step := &spy{Step: codec.Swap(1<<20, 1)}
	part, store := storedPart(t, data, step), array.NewStore(fixture.Cache(t, 4096), true, true)
	held, err := store.Open(context.Background(), array.Of(part))
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			if got, err := readAll(store, part); !bytes.Equal(got, data) {
				t.Errorf("wrong bytes, or %v", err)
			}
		})
	}
	readers.Wait()
	if runs := step.runs.Load(); runs != 1 {
		t.Errorf("decoded %d times", runs)
	}
}

func TestAStepThatSkipsBytesServesNothing(t *testing.T) {
	part := storedPart(t, []byte("abcd"), &spy{Step: codec.Swap(4, 2), instead: func() error { return nil }})
	if got, err := readAll(array.NewStore(fixture.Cache(t, 0), true, true), part); err == nil {
		t.Errorf("got %q", got)
	}
}

func TestAStepThatPanicsIsNotRunAgain(t *testing.T) {
	step := &spy{Step: codec.Swap(4, 2), instead: func() error { panic("slip") }}
	part, store := storedPart(t, []byte("abcd"), step), array.NewStore(fixture.Cache(t, 0), true, true)
	for range 2 {
		got, err := readAll(store, part)
		told := regexp.MustCompile(`a bug in tensorfs.*slip.*TestAStepThatPanics.*store_test\.go:\d+`)
		if err == nil || errors.Is(err, tensor.ErrCorrupt) || !told.MatchString(err.Error()) {
			t.Errorf("got %q, %v", got, err)
		}
	}
	if runs := step.runs.Load(); runs != 1 {
		t.Errorf("ran %d times", runs)
	}
}

func TestAPassingFailureIsTriedAgain(t *testing.T) {
	step := &spy{Step: codec.Swap(4, 2), instead: func() error { return io.ErrClosedPipe }}
	part, store := storedPart(t, []byte("abcd"), step), array.NewStore(fixture.Cache(t, 0), true, true)
	if _, err := readAll(store, part); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatal(err)
	}
	step.instead = nil
	if got, err := readAll(store, part); string(got) != "badc" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDigests(t *testing.T) {
	const sha256Sum = "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225"
	for digest, want := range map[tensor.Digest]error{
		{Algorithm: "crc32c", Sum: "e3069283"}: nil,
		{Algorithm: "crc32c", Sum: "e3069284"}: tensor.ErrCorrupt,
		{Algorithm: "sha256", Sum: sha256Sum}:  nil,
		{Algorithm: "sha256", Sum: "00"}:       tensor.ErrCorrupt,
		{Algorithm: "future", Sum: "00"}:       nil,
	} {
		part := storedPart(t, []byte("123456789"))
		part.Digest = &digest
		if _, err := readAll(array.NewStore(fixture.Cache(t, 0), true, true), part); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", digest, err, want)
		}
	}
}

func TestACutEntryIsAnError(t *testing.T) {
	reader := mustOpen(t, fixture.Cache(t, 0), storedPart(t, []byte("abcd"), codec.Swap(4, 2)))
	if err := os.Truncate(fmt.Sprint("/proc/self/fd/", reader.File().Fd()), 3); err != nil {
		t.Fatal(err)
	}
	_, sliceErr := reader.MappedRange(t.Context(), 0, 4)
	_, err := reader.Section(context.Background()).ReadAt(make([]byte, 4), 0)
	if err == nil || errors.Is(err, io.EOF) || sliceErr == nil {
		t.Errorf("got %v and %v", err, sliceErr)
	}
}
