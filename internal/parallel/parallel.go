// Package parallel runs numbered pieces of work side by side, such as reading each of a model's files,
// where every read may be a request to a server.
package parallel

import (
	"cmp"
	"sync"
	"sync/atomic"

	"tensorfs/internal/fault"
)

// Each calls work for 0 up to count, in order, on up to workers goroutines. After a failure it starts no more.
// It returns the error of the lowest number, which therefore does not depend on timing.
// A panic in work is such a failure, and matches [fault.ErrBug].
func Each(count, workers int, work func(i int) error) error {
	errs := make([]error, count)
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(workers, count) {
		group.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				errs[i] = fault.Catch("parallel work", func() error { return work(i) })
				if errs[i] != nil {
					next.Store(int64(count))
				}
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}
