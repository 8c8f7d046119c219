package memory

import (
	"slices"
	"testing"
)

func TestReadaheadAndCachedBuffersShareTheTotal(t *testing.T) {
	budget := NewBudget(10, 4)
	var freed []string
	cache := func(key string) {
		budget.Cache(key, 3, func() func() { return func() { freed = append(freed, key) } })
	}
	for _, key := range []string{"a", "b", "c", "a"} {
		cache(key)
	}
	if !budget.Reserve(4) || budget.Reserve(1) {
		t.Error("readahead should get exactly its share")
	}
	cache("d")
	if readahead, cached := budget.Usage(); readahead != 4 || cached != 6 {
		t.Errorf("%d bytes of readahead and %d cached", readahead, cached)
	}
	budget.Evict(func(key any) bool { return key == "d" })
	if want := []string{"b", "c", "d"}; !slices.Equal(freed, want) {
		t.Errorf("it freed %v, want %v", freed, want)
	}
}
