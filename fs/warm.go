package fs

import "tensorfs/internal/content"

// warmer readies the bytes that a large read will ask for next. A reader and
// the server take turns, so each reader leaves a core idle for this.
// It has a slot for each such core.
type warmer chan struct{}

func (w warmer) after(reader content.Reader, offset int64, length int) {
	// The kernel cuts a large read into requests; one that starts inside a page is a page short.
	const large = requestSize - 4096
	next := offset + int64(length)
	slicer, mapped := reader.(content.Slicer)
	if !mapped || length < large || next == reader.Size() {
		return
	}
	select {
	case w <- struct{}{}:
		go func() {
			defer func() { <-w }()
			slicer.Warm(next, min(requestSize, reader.Size()-next))
		}()
	default:
	}
}
