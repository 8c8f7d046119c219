package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/internal/test/fixture"

	"golang.org/x/sys/unix"
)

// suspend stops a server until the test ends. It waits for every thread, since one that still runs could
// take a request, whose caller then cannot be killed.
func suspend(t *testing.T, pid int) {
	check(t, unix.Kill(pid, unix.SIGSTOP))
	t.Cleanup(func() { check(t, unix.Kill(pid, unix.SIGCONT)) })
	isRunning := func(thread string) bool {
		status, _ := os.ReadFile(thread)
		return !bytes.Contains(status, []byte("State:\tT"))
	}
	await(t, func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		return !slices.ContainsFunc(threads, isRunning)
	})
}

// The source lies in a mount whose server is stopped, as it might on an NFS server that is down.
func TestASecondSignalEndsAMountThatWaitsForItsDisk(t *testing.T) {
	disk := mount(t, example)
	suspend(t, disk.status().PID)
	for _, flags := range [][]string{{"-f"}, nil} {
		dir := mountpoint(t)
		args := append([]string{"mount", disk.path(".tensorfs/safetensors/model.safetensors"), dir}, flags...)
		command := exec.Command(binary, args...)
		check(t, command.Start())
		ended := make(chan error, 1)
		go func() { ended <- command.Wait() }()
		time.Sleep(300 * time.Millisecond) // a signal that comes sooner ends it too, but tests less
		await(t, func() bool {
			_ = command.Process.Signal(unix.SIGINT)
			return len(ended) > 0
		})
		if <-ended == nil {
			t.Error("an interrupted mount succeeded")
		}
		wantGone(t, dir)
	}
}

// stalled mounts a remote model whose tensor does not arrive until resume is called.
// asked reports whether a read is waiting for it.
func stalled(t *testing.T, flags ...string) (m mounted, asked func() bool, resume func()) {
	var isStalling, isAsked atomic.Bool
	resumed := make(chan struct{})
	stored := fixture.Safetensors(map[string][]byte{"w": bytes.Repeat([]byte("w"), 2<<20)})
	model := fixture.Write(t, stored, t.TempDir(), "model.safetensors")
	s := serve(t, filepath.Dir(model), func(r *http.Request) {
		if isStalling.Load() {
			isAsked.Store(true)
			select {
			case <-resumed:
			case <-r.Context().Done():
			}
		}
	})
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	m = mount(t, strings.Replace(s.url, "//", "//user:hunter2@", 1)+"/model.safetensors?sig=hunter2", flags...)
	isStalling.Store(true)
	return m, isAsked.Load, resume
}

func TestOnlyASignalThatEndsAReaderEndsItsWait(t *testing.T) {
	// libc's read, since Python's own would hide EINTR by trying again.
	const reader = `import ctypes, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
signal.signal(signal.SIGHUP, lambda *_: None)
sys.exit(ctypes.CDLL(None).read(os.open(sys.argv[1], 0), ctypes.create_string_buffer(1 << 20), 1 << 20) != 1 << 20)`
	for signal, ends := range map[unix.Signal]bool{
		unix.SIGTERM: false, unix.SIGHUP: false, unix.SIGINT: true, unix.SIGUSR1: true, unix.SIGQUIT: true,
	} {
		t.Run(signal.String(), func(t *testing.T) {
			m, asked, resume := stalled(t)
			command := exec.Command("python3", "-c", reader, m.path("w.bin"))
			command.Dir = t.TempDir() // for a core dump
			check(t, command.Start())
			await(t, asked)
			check(t, command.Process.Signal(signal))
			if !ends {
				time.Sleep(200 * time.Millisecond) // a shorter one passes too, but tests less
				resume()
			}
			if err := command.Wait(); (err != nil) != ends {
				t.Errorf("the reader ended with %v", err)
			}
		})
	}
}

func TestAServerEndsAtUnmountThoughAReadWasAbandoned(t *testing.T) {
	m, asked, _ := stalled(t, "--page-cache")
	process := fmt.Sprint("/proc/", m.status().PID)
	line, err := os.ReadFile(process + "/cmdline")
	if err != nil || bytes.Contains(line, []byte("hunter2")) || !bytes.Contains(line, []byte("model.safetensors")) {
		t.Errorf("the server's command line is %q, %v", line, err)
	}
	reader := exec.Command("cat", m.path("w.bin"))
	check(t, reader.Start())
	await(t, asked)
	check(t, reader.Process.Kill())
	_ = reader.Wait()
	succeed(t, binary, "unmount", m.root)
	await(t, func() bool {
		line, _ := os.ReadFile(process + "/cmdline") // a zombie has none
		return len(line) == 0
	})
}
