package fault

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"

	"tensorfs/formats/tensor"
)

// ErrBug is matched by the error for a panic of ours. It is none of package tensor's kinds, which blame the file.
var ErrBug = errors.New("a bug in tensorfs")

// Bug returns the error for a panic, and must be called while that is being recovered.
// The stack is in its text, on one line, so that it reaches every log, report and terminal.
func Bug(where string, cause any) error {
	var callers [32]uintptr
	var stack []string
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		stack = append(stack, fmt.Sprintf("%s (%s:%d)", frame.Function, path.Base(frame.File), frame.Line))
	}
	trace := strings.Join(stack, " < ")
	return fmt.Errorf("%w: panic in %s: %v; please report it with this stack: %s", ErrBug, where, cause, trace)
}

// Recurs reports whether decoding the same data again would only give err again.
func Recurs(err error) bool { return errors.Is(err, tensor.ErrCorrupt) || errors.Is(err, ErrBug) }

// Contain turns a panic into a [Bug] in *err, when deferred. Decoders read
// strangers' bytes, and a bug in one must cost that tensor, not the process.
func Contain(where string, err *error) {
	if cause := recover(); cause != nil {
		*err = Bug(where, cause)
	}
}

// Catch runs work, and returns a panic in it as a [Bug]. A panic that reaches the top of its goroutine ends the
// process, so every goroutine that parses, decodes or computes must run under Catch or [Contain].
func Catch(where string, work func() error) (err error) {
	defer Contain(where, &err)
	return work()
}
