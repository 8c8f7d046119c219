package lru

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The reference is a slice of keys, oldest first. A key's cost is its own value.
func TestAgainstAReference(t *testing.T) {
	const maxCost = 10
	rapid.Check(t, func(t *rapid.T) {
		var want, wantEvicted, evicted []int64
		cache := New(maxCost, func(key, _ int64) { evicted = append(evicted, key) })
		wantCost := func() (total int64) {
			for _, key := range want {
				total += key
			}
			return total
		}
		for range 50 {
			key := rapid.Int64Range(0, maxCost+1).Draw(t, "key")
			has := slices.Contains(want, key)
			others := slices.DeleteFunc(slices.Clone(want), func(other int64) bool { return other == key })
			value, found := cache.Peek(key)
			switch rapid.SampledFrom([]string{"add", "get", "remove", "peek"}).Draw(t, "operation") {
			case "add":
				cache.Add(key, -key, key)
				if has {
					wantEvicted = append(wantEvicted, key)
				}
				want = slices.Concat(others, []int64{key})
				for wantCost() > maxCost && len(want) > 1 {
					wantEvicted = append(wantEvicted, want[0])
					want = want[1:]
				}
			case "get":
				value, found = cache.Get(key)
				if has {
					want = slices.Concat(others, []int64{key})
				}
			case "remove":
				value, found = cache.Remove(key)
				want = others
			}
			if found != has || found && value != -key {
				t.Fatalf("key %d: got %d, %v", key, value, found)
			}
			var got []int64
			for key := range cache.All() {
				got = append(got, key)
			}
			if !slices.Equal(got, want) || cache.Len() != len(want) || cache.Cost() != wantCost() {
				t.Fatalf("it holds %v at a cost of %d, want %v", got, cache.Cost(), want)
			}
		}
		cache.Clear()
		wantEvicted = append(wantEvicted, want...)
		if !slices.Equal(evicted, wantEvicted) {
			t.Fatalf("it evicted %v, want %v", evicted, wantEvicted)
		}
	})
}

func TestALoopMayEvictItsKey(t *testing.T) {
	cache := New[int, string](Unbounded, nil)
	for key := range 5 {
		cache.Add(key, "", 1)
	}
	for key := range cache.All() {
		if key != 3 {
			cache.Evict(key)
		}
	}
	if key, _, _ := cache.Oldest(); key != 3 || cache.Len() != 1 {
		t.Errorf("%d values are left, and the oldest is %d", cache.Len(), key)
	}
}
