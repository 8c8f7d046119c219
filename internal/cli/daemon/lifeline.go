package daemon

import (
	"context"
	"io"
	"os"
	"strconv"
	"syscall"
)

// lifelineVariable names an inherited descriptor: the read end of a pipe whose write end the parent holds.
// The pipe ends when the parent does, however that happens. The Python module ties its servers to itself in this way.
const lifelineVariable = "TENSORFS_LIFELINE"

// HasLifeline reports whether a program has started this process, and wants it to end when that program does.
func HasLifeline() bool { return os.Getenv(lifelineVariable) != "" }

// WithLifeline returns a context that also ends when the parent closes the lifeline, if there is one.
func WithLifeline(ctx context.Context) context.Context {
	fd, err := strconv.Atoi(os.Getenv(lifelineVariable))
	if err != nil || fd < 0 {
		return ctx
	}
	syscall.CloseOnExec(fd)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "lifeline"))
	}()
	return ctx
}
