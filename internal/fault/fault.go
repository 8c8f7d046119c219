// Package fault makes errors that read as a plain sentence and still match
// one of package tensor's kinds. The layer that opened a file adds its name.
package fault

import (
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/formats/tensor"
)

// kindError has the text of its cause, and matches its kind as well.
type kindError struct{ kind, cause error }

func (e *kindError) Error() string   { return e.cause.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.cause} }

// Malformed formats an error that matches [tensor.ErrMalformed].
func Malformed(format string, args ...any) error {
	return &kindError{kind: tensor.ErrMalformed, cause: fmt.Errorf(format, args...)}
}

// Unsupported formats an error that matches [tensor.ErrUnsupported].
func Unsupported(format string, args ...any) error {
	return &kindError{kind: tensor.ErrUnsupported, cause: fmt.Errorf(format, args...)}
}

// ErrNoData is the reason for a tensor that was saved without its data on purpose, such as one on PyTorch's
// meta device. It matches [tensor.ErrUnsupported].
var ErrNoData = fmt.Errorf("saved without data: %w", tensor.ErrUnsupported)

// NoData formats an error that matches [ErrNoData]. A copied tree keeps only the text,
// so that must hold one of the phrases that package sidecar knows.
func NoData(format string, args ...any) error {
	return &kindError{kind: ErrNoData, cause: fmt.Errorf(format, args...)}
}

// Corrupt formats an error that matches [tensor.ErrCorrupt].
func Corrupt(format string, args ...any) error {
	return &kindError{kind: tensor.ErrCorrupt, cause: fmt.Errorf(format, args...)}
}

// Changed formats an error that matches [tensor.ErrChanged].
func Changed(format string, args ...any) error {
	return &kindError{kind: tensor.ErrChanged, cause: fmt.Errorf(format, args...)}
}

// Truncated formats an error that matches [tensor.ErrTruncated], around a
// clause that says how the cut shows.
func Truncated(format string, args ...any) error {
	cause := fmt.Errorf("truncated: %w; download or copy it again", fmt.Errorf(format, args...))
	return &kindError{kind: tensor.ErrTruncated, cause: cause}
}

// TooShort is [Truncated] for a file whose header tells the size it should have.
func TooShort(has, needs int64) error {
	return Truncated("it has %d bytes and should have at least %d", has, needs)
}

// ErrUnreachable is the kind of a server's failure that outlasted all retries.
var ErrUnreachable = errors.New("the server is unreachable")

// Unreachable formats an error that matches [ErrUnreachable].
func Unreachable(format string, args ...any) error {
	return &kindError{kind: ErrUnreachable, cause: fmt.Errorf(format, args...)}
}

// ErrMisuse is the kind of a flag that is wrong in itself, or for this model.
var ErrMisuse = fmt.Errorf("wrong usage: %w", fs.ErrInvalid)

// Misuse formats an error that matches [ErrMisuse].
func Misuse(format string, args ...any) error {
	return &kindError{kind: ErrMisuse, cause: fmt.Errorf(format, args...)}
}
