// Package progress lets long work report how far it has come, without knowing who shows that.
package progress

import "sync/atomic"

// A Func is told how many of total bytes are done. Many goroutines call it at once, so it must be quick.
// A nil Func is told nothing.
type Func func(done, total int64)

// Counter starts work of total bytes, and returns a function that counts more of them as done.
func (f Func) Counter(total int64) (add func(bytes int64)) {
	if f == nil {
		return func(int64) {}
	}
	f(0, total)
	var done atomic.Int64
	return func(bytes int64) { f(min(done.Add(bytes), total), total) }
}
