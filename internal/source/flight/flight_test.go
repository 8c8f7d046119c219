package flight

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitersShareOneValueUntilTheLastReleasesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs int
		var dropped []int
		g := Group[string, int]{Drop: func(v int) { dropped = append(dropped, v) }}
		work := func() (int, error) {
			time.Sleep(time.Minute)
			runs++
			return runs, nil
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _, err := g.Get(impatient, "k", work); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		var users sync.WaitGroup
		for i := range 3 {
			users.Go(func() {
				v, release, err := g.Get(t.Context(), "k", work)
				time.Sleep(time.Duration(i) * time.Second)
				if v != 1 || err != nil || dropped != nil {
					t.Errorf("got %d, %v, after %v was dropped", v, err, dropped)
				}
				release()
			})
		}
		users.Wait()
		_, _, _ = g.Get(impatient, "k", work) // nobody is left when this one finishes
		time.Sleep(time.Hour)
		synctest.Wait()
		if !slices.Equal(dropped, []int{1, 2}) || len(g.calls) != 0 {
			t.Errorf("dropped %v, and %d calls are left", dropped, len(g.calls))
		}
	})
}

func TestOnlyKeptOutcomesAreRemembered(t *testing.T) {
	g := Group[error, int]{Keep: func(err error) bool { return !errors.Is(err, io.ErrClosedPipe) }}
	for outcome, want := range map[error]int{nil: 1, io.EOF: 1, io.ErrClosedPipe: 2} {
		runs := 0
		work := func() (int, error) {
			runs++
			return 0, outcome
		}
		for range 2 {
			if _, release, err := g.Get(t.Context(), outcome, work); err == nil {
				release()
			}
		}
		if runs != want {
			t.Errorf("%v: %d runs", outcome, runs)
		}
	}
	_, _, err := g.Get(t.Context(), io.ErrNoProgress, func() (int, error) { panic("slip") })
	if err == nil || !strings.Contains(err.Error(), "slip") {
		t.Errorf("a panic gives %v", err)
	}
}
