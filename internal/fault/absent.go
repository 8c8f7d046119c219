package fault

import (
	"errors"
	"io/fs"

	"tensorfs/formats/tensor"
)

// IsAbsent reports whether an error from looking for a file means that it is not there.
// A refusal counts too, since stores that may not be listed refuse what they do not have.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// IsReadFailure tells a failure of the disk or the network from a file that is absent or malformed.
func IsReadFailure(err error) bool {
	return err != nil && !IsAbsent(err) && !errors.Is(err, tensor.ErrMalformed)
}
