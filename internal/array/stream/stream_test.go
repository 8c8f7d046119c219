package stream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/memory"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/sourcetest"
)

var content = fixture.Random(1, 9*ChunkSize+77)

// A hook is called at each read of a computed array, and gives its outcome.
type hook func(ctx context.Context, offset int64) error

func succeed(context.Context, int64) error { return nil }

func computed(data []byte, onRead hook) *array.Array {
	kernel := func(ctx context.Context, _ array.Readers, dst []byte, first int64) error {
		copy(dst, data[first:])
		return onRead(ctx, first)
	}
	return array.Compute("copy", tensor.Shape{int64(len(data))}, 1, kernel)
}

func open(budget *memory.Budget, onRead hook) *Stream {
	reader, _ := array.NewStore(nil, false, false).Open(context.Background(), computed(content, onRead))
	return newStream(reader, budget)
}

func budgetOf(chunks int64) *memory.Budget { return memory.NewBudget(1<<30, chunks*ChunkSize) }

func reservedChunks(budget *memory.Budget) int64 {
	reserved, _ := budget.Usage()
	return reserved / ChunkSize
}

// readChunks reads the chunks from first up to end, and returns how many had been computed ahead.
func readChunks(t *testing.T, s *Stream, first, end int64) (ahead int) {
	t.Helper()
	for i := first; i < end; i++ {
		result, err := s.Read(t.Context(), make([]byte, ChunkSize), i*ChunkSize)
		if err != nil || !bytes.Equal(result.Data, content[i*ChunkSize:][:ChunkSize]) {
			t.Fatalf("chunk %d has wrong bytes, or %v", i, err)
		}
		if result.chunk != nil {
			ahead++
		}
		result.Release()
	}
	return ahead
}

func TestAnyReadsGiveTheRightBytes(t *testing.T) {
	buffer, ctx := make([]byte, ChunkSize), t.Context()
	lengths := rapid.SampledFrom([]int{ChunkSize, ChunkSize - 16, 300_001, 5})
	rapid.Check(t, func(t *rapid.T) {
		budget := budgetOf(rapid.Int64Range(0, 12).Draw(t, "budget"))
		s, offset := open(budget, succeed), 0
		for range 20 {
			switch rapid.IntRange(0, 9).Draw(t, "event") {
			case 8:
				offset = rapid.IntRange(0, len(content)).Draw(t, "offset")
			case 9:
				s.Reclaim()
			}
			length := min(lengths.Draw(t, "length"), len(content)-offset)
			result, err := s.Read(ctx, buffer[:length], int64(offset))
			if err != nil || !bytes.Equal(result.Data, content[offset:][:length]) {
				t.Fatalf("wrong bytes at %d, or %v", offset, err)
			}
			result.Release()
			offset += length
		}
		s.Close()
		if left := reservedChunks(budget); left != 0 {
			t.Fatalf("%d buffers leak", left)
		}
	})
}

func TestLaterReadsAreComputedAheadButFailWithTheSource(t *testing.T) {
	for _, isInPieces := range []bool{false, true} {
		path, size := fixture.Write(t, content, t.TempDir(), "model"), int64(len(content))
		file := sourcetest.Open(t, path, false)
		part := &tensor.Part{DType: tensor.Uint8, Shape: tensor.Shape{size}, File: file, Size: size, Length: size}
		a := array.Of(part)
		if isInPieces {
			a = array.Concat([]int64{size}, func(int) *array.Array { return array.Of(part) })
		}
		reader, err := array.NewStore(nil, false, false).Open(t.Context(), a)
		if err != nil {
			t.Fatal(err)
		}
		s := newStream(reader, budgetOf(48))
		t.Cleanup(s.Close)
		readChunks(t, s, 0, 1)
		if len(s.chunks) > 0 {
			t.Error("one read started readahead")
		}
		if ahead := readChunks(t, s, 1, 7); ahead != 5 {
			t.Errorf("%d chunks were computed ahead, want 5", ahead)
		}
		<-s.chunks[0].done
		if err := os.Truncate(path, size-1); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Read(t.Context(), make([]byte, ChunkSize), 7*ChunkSize); !errors.Is(err, tensor.ErrChanged) {
			t.Errorf("in pieces %v: got %v", isInPieces, err)
		}
	}
}

func TestCloseCancelsReadaheadThatWaits(t *testing.T) {
	budget := budgetOf(48)
	s := open(budget, func(ctx context.Context, offset int64) error {
		if offset >= 2*ChunkSize {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	readChunks(t, s, 0, 2)
	started := reservedChunks(budget)
	s.Close()
	if left := reservedChunks(budget); started == 0 || left != 0 {
		t.Errorf("%d chunks were started, and %d are left", started, left)
	}
}

func TestIdleStreamsGiveUpTheirBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := budgetOf(2)
		idle, early, late := open(budget, succeed), open(budget, succeed), open(budget, succeed)
		defer idle.Close()
		defer early.Close()
		defer late.Close()
		readChunks(t, idle, 0, 2)
		if ahead := readChunks(t, early, 0, 9); ahead != 0 {
			t.Errorf("%d chunks were taken from a reader that had only just read", ahead)
		}
		time.Sleep(time.Second)
		if ahead := readChunks(t, late, 0, 4); ahead != 2 {
			t.Errorf("%d chunks were computed ahead beside an idle reader, want 2", ahead)
		}
		readChunks(t, idle, 2, 9)
	})
}

func TestAStalledClientHoldsNoBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := budgetOf(2)
		stalled, active := open(budget, succeed), open(budget, succeed)
		defer stalled.Close()
		defer active.Close()
		client, server := io.Pipe()
		go func() { server.CloseWithError(stalled.WriteRange(t.Context(), server, 0, int64(len(content)))) }()
		head := make([]byte, ChunkSize+1)
		if _, err := io.ReadFull(client, head); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if ahead := readChunks(t, active, 0, 4); ahead != 2 {
			t.Errorf("%d chunks were computed ahead, want 2", ahead)
		}
		if rest, err := io.ReadAll(client); err != nil || !bytes.Equal(rest, content[len(head):]) {
			t.Errorf("the stalled client got wrong bytes, or %v", err)
		}
	})
}

func TestWriteRangeComputesEachByteOnceAndNoneOutside(t *testing.T) {
	const offset, chunks = 77, 5
	var reads atomic.Int64
	s := open(budgetOf(48), func(_ context.Context, at int64) error {
		if (at-offset)%ChunkSize == 0 {
			reads.Add(1)
		}
		return nil
	})
	var got bytes.Buffer
	err := s.WriteRange(t.Context(), &got, offset, chunks*ChunkSize-1)
	s.Close()
	if err != nil || !bytes.Equal(got.Bytes(), content[offset:][:chunks*ChunkSize-1]) || reads.Load() != chunks {
		t.Errorf("got %d bytes in %d reads, and %v", got.Len(), reads.Load(), err)
	}
}

func TestReadsThatOvertakeEachOtherComputeNothingTwice(t *testing.T) {
	s := open(budgetOf(48), succeed)
	defer s.Close()
	for i := range int64(60) {
		if i/2 == 5 {
			i ^= 1
		}
		if _, err := s.Read(t.Context(), make([]byte, minLargeRead), i*minLargeRead); err != nil {
			t.Fatal(err)
		}
		for j := 1; j < len(s.chunks); j++ {
			if before := s.chunks[j-1]; s.chunks[j].offset < before.end() {
				t.Fatalf("after read %d, the chunk at %d follows that at %d", i, s.chunks[j].offset, before.offset)
			}
		}
	}
}
