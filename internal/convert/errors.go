package convert

import "errors"

// ErrInterrupted says that the context ended before the output was complete.
var ErrInterrupted = errors.New("interrupted; nothing was written")

// A SourceError says that the model cannot be read, or cannot be held by the target format.
type SourceError struct{ Err error }

func (e *SourceError) Error() string { return e.Err.Error() }
func (e *SourceError) Unwrap() error { return e.Err }

// inSource marks err, unless it is nil, as a fault of the source.
func inSource(err error) error {
	if err == nil {
		return nil
	}
	return &SourceError{Err: err}
}
