// Package parallel reads a model's many files side by side, as each read may be a request to a server.
package parallel

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// Each calls work for 0 up to count, in order, on at most so many goroutines. After a failure it starts no more.
// It returns the error of the lowest number, which therefore does not depend on timing.
func Each(count, workers int, work func(i int) error) error {
	errs := make([]error, count)
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(workers, count) {
		group.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				if errs[i] = work(i); errs[i] != nil {
					next.Store(int64(count))
				}
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}
