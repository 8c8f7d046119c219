package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// A headroom is how far the heap may grow between garbage collections. Go's default lets it double. That wastes memory
// on a large table of tensors that never changes, and collects a small one over and over. With the default, a million
// tensors take 1.5 times as much memory.
type headroom struct {
	minBytes uint64
	percent  uint64 // of the live heap, if that is more
}

var (
	// Most of what opening allocates stays, so collections find little.
	whileOpening = headroom{minBytes: 32 << 20, percent: 25}
	whileServing = headroom{minBytes: 12 << 20, percent: 10}
)

// settleDelay lets the first listing of a mount run before the collection that follows mounting.
const settleDelay = 300 * time.Millisecond

// gcPercent returns the GOGC that gives this headroom to a live heap.
func (h headroom) gcPercent(live uint64) int {
	const smallestHeap = 4 << 20 // the runtime applies GOGC to no less
	return int(max(h.percent, 100*h.minBytes/max(live, smallestHeap)))
}

// A collector keeps the process's GOGC at what its headroom asks for.
// GOMEMLIMIT still holds, since the runtime heeds the lower of the two goals.
type collector struct {
	mutex    sync.Mutex
	headroom headroom
	percent  int
}

// tuneCollector starts the policy for opening, unless the user has set GOGC.
// Once the model is mounted, settle changes to the policy for serving and gives spare memory back.
func tuneCollector() (settle func()) {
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

// collectAfterOpening collects garbage if opening has left much more than a table of tensors behind,
// such as a manifest that was read whole. Building the tree can then reuse that memory.
func collectAfterOpening(tensors int) {
	const perTensor = 400
	if readMetric("/memory/classes/heap/objects:bytes") > whileOpening.minBytes+perTensor*uint64(tensors) {
		runtime.GC()
	}
}

func readMetric(name string) uint64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

// follow adjusts GOGC now and after every collection, which it notices by the cleanup of an unreachable object.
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
