package daemon

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/sys"
)

const (
	childVariable = "_TENSORFS_SERVER"
	pipeFD        = 3
)

// A startMessage goes from a server to the process that started it. The last one says how mounting went.
// It travels as a gob, since paths need not be UTF-8.
type startMessage struct {
	Waiting string // if set, it says why mounting takes long, and another message follows
	Ready   Ready
	Error   string
	Status  exit.Status
}

// Start runs this program again with args, in a session of its own, and waits
// until that process has called [ServeParent] and mounted on dir. If ctx ends
// first, the server is stopped and nothing stays mounted. onWait gets the reasons for long waits.
func Start(ctx context.Context, args []string, dir string, onWait func(message string)) (Ready, error) {
	child, pipe, err := spawn(args)
	if err != nil {
		return Ready{}, exit.Mount.Wrap(fmt.Errorf("starting the server: %w", err))
	}
	defer func() { _ = pipe.Close() }()

	starting, done := context.WithCancel(context.Background())
	defer done()
	disarm := context.AfterFunc(ctx, func() { terminate(starting, child.Process) })
	var result startMessage
	messages := gob.NewDecoder(pipe)
	readErr := messages.Decode(&result)
	for readErr == nil && result.Waiting != "" {
		onWait(result.Waiting)
		result = startMessage{}
		readErr = messages.Decode(&result)
	}
	interrupted := !disarm()
	if !interrupted && readErr == nil && result.Status == exit.OK {
		return result.Ready, nil
	}
	_ = child.Wait()
	if readErr != nil {
		mounts.Sweep(dir)
	}
	switch {
	case interrupted:
		return Ready{}, ErrInterrupted
	case readErr != nil:
		return Ready{}, exit.Mount.Wrap(fmt.Errorf(
			"the server ended before it had mounted (%v); run it with -f to see why", child.ProcessState))
	}
	return Ready{}, result.Status.Wrap(errors.New(result.Error))
}

// terminate sends a server SIGTERM, and again at each further signal until ctx ends.
// The server has its own session, so it gets no signal from the terminal.
func terminate(ctx context.Context, server *os.Process) {
	for ctx.Err() == nil {
		next, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
		_ = server.Signal(syscall.SIGTERM)
		<-next.Done()
		stop()
	}
}

func spawn(args []string) (*exec.Cmd, *os.File, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	if err := withholdDescriptors(); err != nil {
		return nil, nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = writer.Close() }()
	child := exec.Command(program, args...)
	child.Env = append(os.Environ(), childVariable+"=1")
	child.ExtraFiles = []*os.File{writer}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := child.Start(); err != nil {
		_ = reader.Close()
		return nil, nil, err
	}
	return child, reader, nil
}

// withholdDescriptors keeps the caller's pipes and locks from the server, which
// would hold them for as long as the mount lasts.
func withholdDescriptors() error {
	entries, err := os.ReadDir(sys.DescriptorFolder)
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// IsChild reports whether [Start] started this process.
func IsChild() bool { return os.Getenv(childVariable) != "" }

// ServeParent is [Serve] in a process that [Start] started. It reports to the parent how mounting went.
func ServeParent(ctx context.Context, config Config) error {
	syscall.CloseOnExec(pipeFD)
	pipe := os.NewFile(pipeFD, "pipe to the parent")
	messages := gob.NewEncoder(pipe)
	send := func(result startMessage) error {
		defer func() { _ = pipe.Close() }()
		return messages.Encode(result)
	}
	logger := startLog(config.Dir)
	defer logger.removeTemporary()
	config.FS.ErrorLog = logger.Logger
	remote.OnWait(func(message string) {
		logger.Print(message)
		_ = messages.Encode(startMessage{Waiting: message}) // fails once the parent has its answer
	})
	err := Serve(ctx, config, func(ready Ready) error {
		logger.Printf("mounted %q", ready.Source)
		for _, note := range ready.Notes {
			logger.Print(note)
		}
		// Relative paths are resolved by now, and the caller's folder must not stay busy.
		if err := os.Chdir("/"); err != nil {
			return err
		}
		return send(startMessage{Ready: ready}) // fails, and so unmounts, if the parent was killed
	})
	if err != nil {
		logger.Print(err)
		_ = send(startMessage{Error: err.Error(), Status: exit.Of(err)})
		return err
	}
	logger.Print("unmounted")
	return nil
}
