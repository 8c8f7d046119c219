package content

import (
	"errors"
	"sync"

	"tensorfs/formats/tensor"
)

// verdicts remembers, for each key, whether its data proved sound.
type verdicts struct{ byKey sync.Map }

// once runs check unless an earlier run for key found the data sound or
// damaged. Any other failure, such as a full disk, may pass, and is not kept.
func (v *verdicts) once(key string, check func() error) error {
	shared, _ := v.byKey.LoadOrStore(key, &verdict{})
	return shared.(*verdict).settle(check)
}

type verdict struct {
	mu      sync.Mutex
	settled bool
	err     error
}

func (v *verdict) settle(check func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.settled {
		v.err = check()
		v.settled = v.err == nil || errors.Is(v.err, tensor.ErrCorrupt)
	}
	return v.err
}
