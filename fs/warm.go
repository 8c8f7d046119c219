package fs

import "tensorfs/internal/content"

// warmer readies the bytes that a large read will ask for next.
type warmer struct {
	spare *spareCore
	slots chan struct{} // more work than spare cores would only be in the way
}

func (w warmer) after(reader content.Reader, offset int64, length int) {
	// The kernel cuts a large read into requests; one that starts inside a page is a page short.
	const large = requestSize - 4096
	next := offset + int64(length)
	slicer, mapped := reader.(content.Slicer)
	if !mapped || length < large || next == reader.Size() {
		return
	}
	select {
	case w.slots <- struct{}{}:
		w.spare.run(func() {
			defer func() { <-w.slots }()
			slicer.Warm(next, min(requestSize, reader.Size()-next))
		})
	default:
	}
}
