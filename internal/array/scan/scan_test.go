package scan

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

func TestStripesCoverEveryElementInOrder(t *testing.T) {
	const length = 2*MinStripe + 7
	var progress atomic.Int64
	s := New(t.Context(), array.NewStore(nil, false, false), func(n int64) { progress.Add(n) })
	kernel := func(_ context.Context, _ array.Readers, dst []int32, first int64) error {
		for i := range dst {
			dst[i] = int32(first) + int32(i)
		}
		return nil
	}
	in, _ := s.Open(array.Compute("ramp", tensor.Shape{length}, 1, kernel))
	sums, err := Stripes(s, in, 1000, func(chunks Chunks[int32]) (sum int64) {
		for _, chunk := range chunks {
			for _, v := range chunk[0] {
				sum += int64(v)
			}
		}
		return sum
	})
	const firstSum, total = MinStripe * (MinStripe - 1) / 2, length * (length - 1) / 2
	if err != nil || len(sums) != 3 || sums[0] != firstSum || sums[0]+sums[1]+sums[2] != total ||
		progress.Load() != 1000 {
		t.Errorf("sums %v, progress %d, %v", sums, progress.Load(), err)
	}
}

func TestBreakingOutEndsThePass(t *testing.T) {
	var reads atomic.Int64
	s := New(t.Context(), array.NewStore(nil, false, false), func(int64) {})
	kernel := func(context.Context, array.Readers, []byte, int64) error {
		reads.Add(1)
		return nil
	}
	in, _ := s.Open(array.Compute("counted", tensor.Shape{maxStripes * MinStripe}, 1, kernel))
	found, err := Stripes(s, in, 0, func(chunks Chunks[byte]) bool {
		for range chunks {
			return true
		}
		return false
	})
	if err != nil || !slices.Contains(found, true) || reads.Load() >= maxStripes {
		t.Errorf("found %v after %d reads, %v", slices.Contains(found, true), reads.Load(), err)
	}
}

func TestOnlyALostServerEndsTheWholeScan(t *testing.T) {
	const tensors = 1000
	for failure, ends := range map[error]bool{io.ErrClosedPipe: false, fault.Unreachable("gone"): true} {
		var reads atomic.Int64
		kernel := func(context.Context, array.Readers, []byte, int64) error {
			reads.Add(1)
			return failure
		}
		failing := array.Compute("failing", tensor.Shape{1 << 40}, 1, kernel)
		scanner := New(t.Context(), array.NewStore(nil, false, false), func(int64) {})
		errs := scanner.Each(tensors, func(s *Scanner, _ int) error {
			in, _ := s.Open(failing)
			_, err := Stripes(s, in, 0, func(chunks Chunks[byte]) (n int) {
				for range chunks {
					n++
				}
				return n
			})
			return err
		})
		for _, err := range errs {
			if !errors.Is(err, failure) {
				t.Fatalf("got %v, want %v", err, failure)
			}
		}
		cores := int64(runtime.GOMAXPROCS(0))
		if n := reads.Load(); ends && n > 2*cores*cores || !ends && (n < tensors || n > 2*tensors*cores) {
			t.Errorf("%v: %d reads", failure, n)
		}
	}
}
