// Package lru is a least-recently-used cache that is bounded by the total cost of its values.
//
// The unit of cost is the caller's: bytes, open files, or 1 for each value. To protect a value from
// eviction while it is in use, remove it, and add it again when its last user releases it.
package lru

import (
	"container/list"
	"iter"
	"math"
)

// Unbounded is the maximum cost of a cache that evicts only when it is asked to.
const Unbounded = math.MaxInt64

// A Cache maps keys to values. It is not safe for concurrent use: its owner's lock guards it.
type Cache[K comparable, V any] struct {
	maxCost int64
	onEvict func(K, V)

	cost     int64
	order    list.List // of *item[K, V], least recently used first
	elements map[K]*list.Element
}

type item[K comparable, V any] struct {
	key   K
	value V
	cost  int64
}

// New returns an empty cache. onEvict, which may be nil, gets each value that the cache evicts or replaces,
// once that has left the cache. It runs inside the call that evicts, and so under the owner's lock.
func New[K comparable, V any](maxCost int64, onEvict func(K, V)) *Cache[K, V] {
	return &Cache[K, V]{maxCost: maxCost, onEvict: onEvict, elements: map[K]*list.Element{}}
}

// Len returns the number of values.
func (c *Cache[K, V]) Len() int { return len(c.elements) }

// Cost returns the total cost of the values.
func (c *Cache[K, V]) Cost() int64 { return c.cost }

// Get returns the value for key, and makes it the most recently used.
func (c *Cache[K, V]) Get(key K) (value V, found bool) {
	element, found := c.elements[key]
	if !found {
		return value, false
	}
	c.order.MoveToBack(element)
	return element.Value.(*item[K, V]).value, true
}

// Peek returns the value for key, and leaves the order as it is.
func (c *Cache[K, V]) Peek(key K) (value V, found bool) {
	element, found := c.elements[key]
	if !found {
		return value, false
	}
	return element.Value.(*item[K, V]).value, true
}

// Add stores value as the most recently used, and evicts older values until the total cost is within the maximum.
// It never evicts the new value, however costly. An earlier value for key is evicted.
func (c *Cache[K, V]) Add(key K, value V, cost int64) {
	c.Evict(key)
	c.elements[key] = c.order.PushBack(&item[K, V]{key: key, value: value, cost: cost})
	c.cost += cost
	for c.cost > c.maxCost && c.Len() > 1 {
		c.EvictOldest()
	}
}

// Remove takes the value for key out of the cache and hands it to the caller, not to onEvict.
func (c *Cache[K, V]) Remove(key K) (value V, found bool) {
	element, found := c.elements[key]
	if !found {
		return value, false
	}
	removed := c.order.Remove(element).(*item[K, V])
	delete(c.elements, key)
	c.cost -= removed.cost
	return removed.value, true
}

// Evict evicts the value for key, if there is one.
func (c *Cache[K, V]) Evict(key K) {
	value, found := c.Remove(key)
	if found && c.onEvict != nil {
		c.onEvict(key, value)
	}
}

// Oldest returns the least recently used key and value.
func (c *Cache[K, V]) Oldest() (key K, value V, found bool) {
	if c.Len() == 0 {
		return key, value, false
	}
	oldest := c.order.Front().Value.(*item[K, V])
	return oldest.key, oldest.value, true
}

// EvictOldest evicts the least recently used value. It reports false if the cache is empty.
func (c *Cache[K, V]) EvictOldest() bool {
	key, _, found := c.Oldest()
	if found {
		c.Evict(key)
	}
	return found
}

// Clear evicts every value, oldest first.
func (c *Cache[K, V]) Clear() {
	for c.Len() > 0 {
		c.EvictOldest()
	}
}

// All yields the keys and values, oldest first. The loop may remove or evict the key that it is given,
// but must not change the cache in any other way.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for element := c.order.Front(); element != nil; {
			current := element.Value.(*item[K, V])
			element = element.Next()
			if !yield(current.key, current.value) {
				return
			}
		}
	}
}
