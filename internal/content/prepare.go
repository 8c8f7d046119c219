package content

import (
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
)

// Drain gives decoders a moment to end and remove their unfinished entries.
// One may be waiting for another process, so it does not insist.
func (s *Store) Drain() {
	for start := time.Now(); s.entries.loading.Load() > 0 && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

// Prepare does for the first length bytes of a part what would keep its reader
// waiting: it checks, decodes, or reads from the disk. Failures are left for that reader to meet.
func (s *Store) Prepare(part *tensor.Part, length int64) {
	if len(part.Steps) == 0 && !s.checks(part) {
		fileOf(part).Pull(part.Offset, length)
		return
	}
	// Work that nobody has asked for must not take the last of the disk from work that somebody has.
	var disk unix.Statfs_t
	if len(part.Steps) > 0 && unix.Statfs(s.entries.cache.Stats().Dir, &disk) == nil && int64(disk.Bavail)*disk.Frsize < 4*length+1<<30 {
		return
	}
	reader, err := s.Open(part)
	if err != nil {
		return
	}
	defer reader.Close()
	if r, byFrames := reader.(*framed); byFrames {
		for _, frame := range r.frames {
			if frame.Size >= smallFrame && r.readFrame(frame, nil, 0) != nil {
				return
			}
		}
	}
}
