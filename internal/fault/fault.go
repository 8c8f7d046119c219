// Package fault makes errors that read as a plain sentence and still match
// one of package tensor's kinds. The layer that opened a file adds its name.
package fault

import (
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/formats/tensor"
)

type kinded struct{ kind, cause error }

func (e *kinded) Error() string   { return e.cause.Error() }
func (e *kinded) Unwrap() []error { return []error{e.kind, e.cause} }

// Malformed formats an error that matches [tensor.ErrMalformed].
func Malformed(format string, args ...any) error {
	return &kinded{tensor.ErrMalformed, fmt.Errorf(format, args...)}
}

// Unsupported formats an error that matches [tensor.ErrUnsupported].
func Unsupported(format string, args ...any) error {
	return &kinded{tensor.ErrUnsupported, fmt.Errorf(format, args...)}
}

// Corrupt formats an error that matches [tensor.ErrCorrupt].
func Corrupt(format string, args ...any) error {
	return &kinded{tensor.ErrCorrupt, fmt.Errorf(format, args...)}
}

// Changed formats an error that matches [tensor.ErrChanged].
func Changed(format string, args ...any) error {
	return &kinded{tensor.ErrChanged, fmt.Errorf(format, args...)}
}

// Truncated formats an error that matches [tensor.ErrTruncated], around a
// clause that says how the cut shows.
func Truncated(format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	return &kinded{tensor.ErrTruncated, fmt.Errorf("truncated: %w; download or copy it again", cause)}
}

// TooShort is [Truncated] for a file whose header tells the size it should have.
func TooShort(has, needs int64) error {
	return Truncated("it has %d bytes and should have at least %d", has, needs)
}

// ErrUnreachable is the kind of a server's failure that outlasted all retries.
var ErrUnreachable = errors.New("the server is unreachable")

// Unreachable formats an error that matches [ErrUnreachable].
func Unreachable(format string, args ...any) error {
	return &kinded{ErrUnreachable, fmt.Errorf(format, args...)}
}

// ErrMisuse is the kind of a flag that is wrong in itself, or for this model.
var ErrMisuse = fmt.Errorf("wrong usage: %w", fs.ErrInvalid)

// Misuse formats an error that matches [ErrMisuse].
func Misuse(format string, args ...any) error {
	return &kinded{ErrMisuse, fmt.Errorf(format, args...)}
}
