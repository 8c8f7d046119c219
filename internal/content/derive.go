package content

import (
	"io"

	"tensorfs/formats/tensor"
)

// Derive returns size bytes that fill makes from the parts of t, such as an
// index of them, through the cache. name tells them from others made from those parts.
func (s *Store) Derive(t *tensor.Tensor, name string, size int64, fill func(io.WriterAt) error) (Reader, error) {
	key := name
	for i := range t.Parts {
		key += "; " + s.key(&t.Parts[i], len(t.Parts[i].Steps))
	}
	e, err := s.entries.get(key, size, fill)
	if err != nil {
		return nil, err
	}
	return &decoded{e, fileOf(&t.Parts[0])}, nil
}
