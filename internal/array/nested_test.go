package array

import (
	"bytes"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/source"
)

// A slowStep pauses first, so that every reader's outer decoder starts before any inner one.
type slowStep struct{ tensor.Step }

func (s slowStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	time.Sleep(time.Second)
	return s.Step.Decode(dst, src)
}

// synctest fails the test if all of its goroutines wait for each other.
func TestNestedDecodesNeverRunOutOfSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := NewStore(nil, false, false)
		part := tensor.Part{DType: tensor.Uint8, Size: 4, Length: 4, File: source.Made("a", []byte("abcd"))}
		a := Of(&part)
		for range 3 {
			inner := DecodedPiece(a, slowStep{codec.Swap(4, 2)})
			a = Concat([]int64{4}, func(int) *Array { return inner })
		}
		var readers sync.WaitGroup
		for range 2 * cap(store.decoders) {
			readers.Go(func() {
				if got, err := store.ReadAll(t.Context(), a, 4); err != nil || !bytes.Equal(got, []byte("badc")) {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		readers.Wait()
	})
}
