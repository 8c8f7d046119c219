package prefetch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

// prefetched returns the layers that are prefetched after the given ones were opened.
// The model has 200 of 16 MiB, and stores them last to first.
func prefetched(t *testing.T, maxDecoded int64, opened ...int) (layers []int) {
	const size = 16 << 20
	file, tensors := fixture.File("model", nil), make([]tensor.Tensor, 200)
	for i := range tensors {
		part := tensor.Part{File: file, Offset: int64(200 - i), Size: size, Steps: []tensor.Step{codec.Zstd(size)}}
		tensors[i] = tensor.Tensor{Name: fmt.Sprint("layer.", i), Parts: []tensor.Part{part}}
	}
	slices.SortFunc(tensors, func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) })
	synctest.Test(t, func(*testing.T) {
		var mu sync.Mutex
		follower := New(tensors, func(_ context.Context, part *tensor.Part, _ int64) {
			mu.Lock()
			defer mu.Unlock()
			layers = append(layers, int(200-part.Offset))
		}, Limits{MaxDecoded: maxDecoded, Workers: 2})
		defer follower.Close()
		for _, layer := range opened {
			follower.Opened(fmt.Sprint("layer.", layer))
			synctest.Wait()
		}
	})
	slices.Sort(layers)
	return layers
}

func TestOnlyWalksAreFollowed(t *testing.T) {
	const maxDecoded = 3 * 16 << 20
	for name, c := range map[string]struct{ opened, want []int }{
		"one tensor":      {[]int{50, 50, 50}, nil},
		"here and there":  {[]int{50, 120, 30, 80}, nil},
		"by layer":        {[]int{8, 9, 10}, []int{10, 11, 12, 13}},
		"by name":         {[]int{199, 2}, []int{20, 21, 22}},
		"as stored":       {[]int{51, 50}, []int{47, 48, 49}},
		"every other one": {[]int{50, 52}, []int{53, 54, 55}},
		"two readers":     {[]int{30, 70, 31, 71}, []int{32, 33, 34, 72, 73, 74}},
	} {
		if got := prefetched(t, maxDecoded, c.opened...); !slices.Equal(got, c.want) {
			t.Errorf("%s: prefetched %v, want %v", name, got, c.want)
		}
	}
	if got := prefetched(t, 1<<20, 50, 51); got != nil {
		t.Errorf("prefetched %v, which the cache has no space for", got)
	}
}

func TestPrefetchingStaysAheadOfAWalkOverTinyTensors(t *testing.T) {
	file, tensors := fixture.File("model", nil), make([]tensor.Tensor, 500)
	for i := range tensors {
		part := tensor.Part{File: file, Offset: int64(i), Size: 1, Length: 1}
		tensors[i] = tensor.Tensor{Name: fmt.Sprintf("%03d", i), Parts: []tensor.Part{part}}
	}
	synctest.Test(t, func(t *testing.T) {
		next := 2 // the walk is noticed at its second tensor
		follower := New(tensors, func(_ context.Context, part *tensor.Part, _ int64) {
			if int(part.Offset) != next {
				t.Errorf("prefetched tensor %d, want %d", part.Offset, next)
			}
			next++
		}, Limits{Workers: 1})
		defer follower.Close()
		for i := range tensors {
			follower.Opened(tensors[i].Name)
			synctest.Wait()
			if want := min(i+maxPlannedTensors-replanStep, len(tensors)); i > 0 && next < want {
				t.Fatalf("at tensor %d, prefetching has reached %d, want %d", i, next, want)
			}
		}
	})
}

func TestAPartAtTheEdgeOfAWindowIsFinishedLater(t *testing.T) {
	const size = 100 << 20 // the window ends within the second tensor ahead
	file, tensors := fixture.File("model", nil), make([]tensor.Tensor, 6)
	for i := range tensors {
		part := tensor.Part{File: file, Offset: int64(i) * size, Size: size, Length: size}
		tensors[i] = tensor.Tensor{Name: fmt.Sprint(i), Parts: []tensor.Part{part}}
	}
	synctest.Test(t, func(t *testing.T) {
		var lengths []int64
		follower := New(tensors, func(_ context.Context, part *tensor.Part, length int64) {
			if part.Offset == 3*size {
				lengths = append(lengths, length)
			}
		}, Limits{Workers: 1})
		defer follower.Close()
		for i := range 4 {
			follower.Opened(fmt.Sprint(i))
			synctest.Wait()
		}
		if want := []int64{maxRawWindow - size, size}; !slices.Equal(lengths, want) {
			t.Errorf("prefetched %v bytes of it, want %v", lengths, want)
		}
	})
}

func TestALargePartBeginsWhenTheWindowReachesIt(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		size   int64
		limits Limits
		want   bool
	}{
		"within the window's size": {60 * mib, Limits{MaxDecoded: 1 << 30}, true},
		"larger than the window":   {65 * mib, Limits{MaxDecoded: 1 << 30}, false},
		"past the cache's limit":   {60 * mib, Limits{MaxDecoded: 100 * mib}, false},
	} {
		// The walk has the smallest window, of 64 MiB, and 50 of them lie before the large part.
		file, tensors := fixture.File("model", nil), make([]tensor.Tensor, 4)
		for i, size := range []int64{mib, mib, 50 * mib, c.size} {
			part := tensor.Part{File: file, Offset: int64(i), Size: size, Steps: []tensor.Step{codec.Zstd(size)}}
			tensors[i] = tensor.Tensor{Name: fmt.Sprint(i), Parts: []tensor.Part{part}}
		}
		synctest.Test(t, func(t *testing.T) {
			began := false
			c.limits.Workers = 1
			record := func(_ context.Context, part *tensor.Part, _ int64) { began = began || part.Offset == 3 }
			follower := New(tensors, record, c.limits)
			defer follower.Close()
			follower.Opened("0")
			follower.Opened("1")
			synctest.Wait()
			if began != c.want {
				t.Errorf("%s: began is %v", name, began)
			}
		})
	}
}
