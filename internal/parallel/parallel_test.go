package parallel_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/parallel"
)

func TestEachNumberRunsOnceOnSoManyWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, start := make([]int, 10), time.Now()
		err := parallel.Each(len(calls), 4, func(i int) error {
			time.Sleep(time.Second)
			calls[i]++
			return nil
		})
		took := time.Since(start)
		if err != nil || took != 3*time.Second || slices.Min(calls) != 1 || slices.Max(calls) != 1 {
			t.Errorf("calls %v in %v: %v", calls, took, err)
		}
	})
}

func TestLowestFailureWinsAndEndsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := parallel.Each(10, 2, func(i int) error {
			switch i {
			case 0:
				time.Sleep(time.Second)
				return io.EOF
			case 1:
				return io.ErrClosedPipe
			}
			t.Errorf("%d ran after a failure", i)
			return nil
		})
		if !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAPanicIsAnError(t *testing.T) {
	err := parallel.Each(4, 2, func(i int) error {
		if i == 2 {
			panic("a parser's slip")
		}
		return nil
	})
	if !errors.Is(err, fault.ErrBug) || !strings.Contains(err.Error(), "a parser's slip") {
		t.Errorf("got %v", err)
	}
}
