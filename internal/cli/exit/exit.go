// Package exit names the program's exit statuses and lets an error carry one.
package exit

import (
	"errors"
	"fmt"

	"tensorfs/internal/fault"
)

// Status is an exit status. Scripts depend on the numbers.
type Status int

// The exit statuses.
const (
	OK     Status = 0
	Failed Status = 1 // a difference, a failed check, or a failure that has no status of its own
	Usage  Status = 2
	Source Status = 3 // the source cannot be read as a model
	Mount  Status = 4 // mounting or unmounting failed
)

type statusError struct {
	error
	status Status
}

func (e statusError) Unwrap() error { return e.error }

// Wrap returns err with the status attached, or nil if err is nil.
func (s Status) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return statusError{err, s}
}

// Errorf formats an error that has the status.
func (s Status) Errorf(format string, args ...any) error { return s.Wrap(fmt.Errorf(format, args...)) }

// Of returns the status that err asks for.
func Of(err error) Status {
	if err == nil {
		return OK
	}
	if e, ok := errors.AsType[statusError](err); ok {
		return e.status
	}
	return Failed
}

// WrapOpening attaches the status of a model that did not open: the fault of a flag, or else of the source.
func WrapOpening(err error) error {
	if errors.Is(err, fault.ErrMisuse) {
		return Usage.Wrap(err)
	}
	return Source.Wrap(err)
}
