package source

import (
	"os"
	"sync"

	"tensorfs/internal/sys"
)

// prefetching makes prefetches take turns, so that the bytes needed first come first.
var prefetching sync.Mutex

// prefetch reads a range of a file into the page cache. It is a hint, so its errors are dropped.
// The kernel's readahead follows one reader for each open file, so a prefetch opens its own.
func prefetch(from fileUser, offset, length int64) {
	isCached := true
	_ = from.use(func(file *os.File) error {
		isCached = length == 0 || sys.IsCached(file, offset, length)
		return nil
	})
	if isCached {
		return
	}
	prefetching.Lock()
	defer prefetching.Unlock()
	var own *os.File
	err := from.use(func(file *os.File) (err error) {
		own, err = sys.Reopen(file)
		return err
	})
	if err == nil {
		defer own.Close()
		sys.Prefetch(own, offset, length)
	}
}
