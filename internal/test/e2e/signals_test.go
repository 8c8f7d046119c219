package e2e

import (
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The source lies in a mount whose server is stopped, as it might on an NFS server that is down.
func TestASecondSignalEndsAMountThatWaitsForItsDisk(t *testing.T) {
	disk := mount(t, example)
	pid := disk.status().PID
	check(t, unix.Kill(pid, unix.SIGSTOP))
	defer func() { check(t, unix.Kill(pid, unix.SIGCONT)) }()
	for _, flags := range [][]string{{"-f"}, nil} {
		dir := mountpoint(t)
		command := exec.Command(binary, append([]string{"mount", disk.path(".tensorfs/safetensors/model.safetensors"), dir}, flags...)...)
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
