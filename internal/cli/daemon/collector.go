package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// A headroom is how far the heap may grow between collections. Go's own, as
// much again as is live, doubles a large table of tensors that never changes,
// and collects a small one over and over. With Go's, a million tensors take half as much memory again.
type headroom struct {
	least   uint64 // bytes
	percent uint64 // of the live heap, if that is more
}

var (
	// Most of what opening allocates stays, so collections find little.
	whileOpening = headroom{32 << 20, 25}
	whileServing = headroom{12 << 20, 10}
)

// settleDelay lets the first listing of a mount run before the collection that follows mounting.
const settleDelay = 300 * time.Millisecond

// gcPercent returns the GOGC that gives this headroom to a live heap.
func (h headroom) gcPercent(live uint64) int {
	const smallestHeap = 4 << 20 // the runtime applies GOGC to no less
	return int(max(h.percent, 100*h.least/max(live, smallestHeap)))
}

// A collector keeps the process's GOGC at what its headroom asks for.
// GOMEMLIMIT still holds, since the runtime heeds the lower of the two goals.
type collector struct {
	mutex    sync.Mutex
	headroom headroom
	percent  int
}

// steerCollector starts the policy for opening, unless the user has set GOGC.
// Once the model is mounted, settle changes to the policy for serving and gives spare memory back.
func steerCollector() (settle func()) {
	if os.Getenv("GOGC") != "" {
		return debug.FreeOSMemory
	}
	c := &collector{headroom: whileOpening}
	c.follow()
	return func() {
		debug.FreeOSMemory()
		c.mutex.Lock()
		c.headroom = whileServing
		c.mutex.Unlock()
		c.adjust()
	}
}

// dropHeader collects if opening has left much more than a table of tensors
// behind, such as a manifest that was read whole, so that the tree reuses its memory.
func dropHeader(tensors int) {
	const perTensor = 400
	if readMetric("/memory/classes/heap/objects:bytes") > whileOpening.least+perTensor*uint64(tensors) {
		runtime.GC()
	}
}

func readMetric(name string) uint64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

// follow adjusts now, and after every collection.
func (c *collector) follow() {
	runtime.AddCleanup(new(*byte), (*collector).follow, c)
	c.adjust()
}

func (c *collector) adjust() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if percent := c.headroom.gcPercent(readMetric("/gc/heap/live:bytes")); percent != c.percent {
		c.percent = percent
		debug.SetGCPercent(percent)
	}
}
