package vfs

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
)

// ordinaryErrors are the ways in which a plain folder refuses a request too.
var ordinaryErrors = []syscall.Errno{
	syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ENOTEMPTY, syscall.EPERM, syscall.EACCES,
	syscall.EINVAL, syscall.ENAMETOOLONG, syscall.EILSEQ, syscall.EFBIG, syscall.EOPNOTSUPP, syscall.ESTALE,
	syscall.EROFS,
}

// A modelError is a failure to read a model. An errno in it, such as a
// missing shard's ENOENT, is about some other path than the one that was asked for.
type modelError struct{ cause error }

func (e modelError) Error() string { return e.cause.Error() }
func (e modelError) Unwrap() error { return e.cause }

func unreadableModel(err error) error {
	return modelError{fmt.Errorf("the model cannot be read: %w", err)}
}

// Errno returns the errno of an error that a plain folder would give too, such as ENOENT. Other errors are failures.
func Errno(err error) (_ syscall.Errno, isOrdinary bool) {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	_, isFailure := errors.AsType[modelError](err)
	return errno, isErrno && !isFailure && slices.Contains(ordinaryErrors, errno)
}
