package content

import (
	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
)

// hasRoomAhead keeps work that nobody has asked for from taking the last of the disk, or of a limit that has been lowered.
func (s *Store) hasRoomAhead(length int64) bool {
	var disk unix.Statfs_t
	stats := s.entries.cache.Stats()
	return length <= stats.Limit/4 && (unix.Statfs(stats.Dir, &disk) != nil || int64(disk.Bavail)*disk.Frsize >= 4*length+1<<30)
}

// Prepare does for the first length bytes of a part what would keep its reader
// waiting: it checks, decodes, or reads from the disk. Failures are left for that reader to meet.
func (s *Store) Prepare(part *tensor.Part, length int64) {
	if len(part.Steps) == 0 && !s.checks(part) {
		fileOf(part).Pull(part.Offset, length)
		return
	}
	if len(part.Steps) > 0 && !s.hasRoomAhead(length) {
		return
	}
	reader, err := s.Open(part)
	if err != nil {
		return
	}
	defer reader.Close()
	if r, byFrames := reader.(*framed); byFrames {
		for _, frame := range r.frames {
			if frame.Size < smallFrame {
				continue
			}
			e, err := r.open(frame)
			if err != nil {
				return
			}
			e.Close()
		}
	}
}
