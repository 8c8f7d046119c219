package content

import (
	"sync"

	"tensorfs/internal/parse/fault"
)

// verdicts remembers, for each key, what a look at its data found.
type verdicts[T any] struct{ byKey sync.Map }

type verdict[T any] struct {
	mu      sync.Mutex
	settled bool
	found   T
	err     error
}

// once runs look unless an earlier run for key found the data sound or
// damaged. Any other failure, such as a full disk, may pass, and is not kept.
func (all *verdicts[T]) once(key string, look func() (T, error)) (T, error) {
	shared, _ := all.byKey.LoadOrStore(key, &verdict[T]{})
	v := shared.(*verdict[T])
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.settled {
		v.found, v.err = look()
		v.settled = v.err == nil || fault.Recurs(v.err)
	}
	return v.found, v.err
}
