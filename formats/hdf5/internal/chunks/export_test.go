package chunks

import "tensorfs/formats/tensor"

// Described returns the dataset behind a step, if New made it.
func Described(s tensor.Step) (Dataset, bool) {
	if chunked, ok := s.(*step); ok {
		return chunked.Dataset, true
	}
	return Dataset{}, false
}

// WithBand returns s with less memory, so that small data takes the paths of large data.
func WithBand(s tensor.Step, bytes int64) tensor.Step {
	small := *s.(*step)
	small.bandBytes = bytes
	return &small
}
