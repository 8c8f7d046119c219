package content

import "tensorfs/formats/tensor"

// Prepare does for the first length bytes of a part what would keep its reader
// waiting: it checks, decodes, or reads from the disk. Failures are left for that reader to meet.
func (s *Store) Prepare(part *tensor.Part, length int64) {
	if len(part.Steps) == 0 && !s.checks(part) {
		fileOf(part).Pull(part.Offset, length)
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
