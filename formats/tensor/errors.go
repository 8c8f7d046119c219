package tensor

import "errors"

// The kinds of failure, for [errors.Is].
var (
	// ErrMalformed: the file is no model, or its header breaks the format's rules.
	ErrMalformed = errors.New("tensor: malformed file")
	// ErrTruncated: the file ends before its header says it does.
	ErrTruncated = errors.New("tensor: truncated file")
	// ErrUnsupported: the file may be valid, but needs a missing feature or is past a limit.
	ErrUnsupported = errors.New("tensor: unsupported")
	// ErrCorrupt: stored data fails its digest or does not decode.
	ErrCorrupt = errors.New("tensor: corrupt data")
	// ErrChanged: the file was cut or rewritten after it was opened.
	ErrChanged = errors.New("tensor: source changed")
)
