package convert

import "errors"

// ErrInterrupted says that the context ended before the output was complete.
var ErrInterrupted = errors.New("interrupted; nothing was written")

// A SourceError says that the model cannot be read, or cannot be held by the target format.
type SourceError struct{ Err error }

func (e *SourceError) Error() string { return e.Err.Error() }
func (e *SourceError) Unwrap() error { return e.Err }

// inSource marks an error of reading as a fault of the source. An overflow is none.
func inSource(err error) error {
	if err == nil || errors.As(err, new(*OverflowError)) {
		return err
	}
	return &SourceError{Err: err}
}
