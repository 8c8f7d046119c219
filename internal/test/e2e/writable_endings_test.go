package e2e

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

// killWhenReady runs a shell script in the mount, with output as its descriptor 3, until it prints a line.
func (m mounted) killWhenReady(script string, output *os.File, signal unix.Signal) {
	shell := exec.Command("bash", "-ec", `cd "$0"; ulimit -c 0; `+script+"; echo; read", m.root)
	shell.ExtraFiles = []*os.File{output}
	_, inErr := shell.StdinPipe()
	ready, outErr := shell.StdoutPipe()
	check(m.t, errors.Join(inErr, outErr, shell.Start()))
	_, err := bufio.NewReader(ready).ReadString('\n')
	check(m.t, errors.Join(err, shell.Process.Signal(signal)))
	if shell.Wait() == nil {
		m.t.Fatal("the shell was not killed")
	}
}

func TestAKilledWriterLeavesTheOldTensor(t *testing.T) {
	m := mountWritable(t, abc(t), t.TempDir())
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGSEGV} {
		for script, want := range map[string]string{
			"exec 4>c.bin":                  "old",
			"exec 4>c.bin; printf n >&4":    "old",
			"exec 4>c.bin; printf long >&4": "old",
			"exec 4>c.json; printf { >&4":   "old",
			"exec 4>c.bin; printf new >&4":  "new",
		} {
			m.rewrite("c.bin", "old")
			m.killWhenReady(script, nil, signal)
			if got := m.tensors()["c"]; got != want {
				t.Errorf("%s, then %v: got %q, want %q", script, signal, got, want)
			}
			m.wantBytes("c.bin", []byte(want))
		}
	}
}

func TestAKilledChildEndsARewriteOnlyIfItWasWriting(t *testing.T) {
	m := mountWritable(t, abc(t), t.TempDir())
	for _, c := range []struct {
		child, want string
		err         error
	}{
		{child: "true", want: "new"},
		{child: "printf n >&3", want: "old", err: unix.EIO},
	} {
		m.rewrite("c.bin", "old")
		file, err := os.Create(m.path("c.bin"))
		check(t, err)
		m.killWhenReady(c.child, file, unix.SIGKILL)
		_, err = file.WriteString("new")
		if err = errors.Join(err, file.Close()); !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, want %v", c.child, err, c.err)
		}
		m.wantTensor("c", c.want)
	}
}

func TestAWriterThatExitsWithItsFileOpenHasFinished(t *testing.T) {
	m := mountWritable(t, abc(t), t.TempDir())
	m.shell(`echo '{"shape": [4]}' >c.json; printf 1234 >c.bin; (exec 4>c.bin; printf short >&4; exit 1) || true`)
	m.wantBytes("c.bin", []byte("short"))
}

func TestAFileThatIsClosedAfterALazyUnmountCounts(t *testing.T) {
	source := abc(t)
	for range 10 { // the kernel's report of the close races with the end of the mount
		overlay := t.TempDir()
		m := mountWritable(t, source, overlay)
		server := m.status().PID
		file, err := os.Create(m.path("c.bin"))
		check(t, err)
		_, err = file.WriteString("another size")
		check(t, err)
		succeed(t, binary, "unmount", "--lazy", m.root)
		check(t, file.Close())
		sys.AwaitExit(server, time.Minute)
		if data, err := os.ReadFile(overlay + "/c.bin"); string(data) != "another size" {
			t.Fatalf("the overlay has %q, %v", data, err)
		}
	}
}

func TestAnOrdinaryUsersServerSeesHowARewriteEnds(t *testing.T) {
	_, err := exec.LookPath("fusermount3")
	need(t, err == nil, "the fuse3 package")
	r := asOrdinaryUser(t, "", `"$0" mount a,b.zt m --overlay edits --writable
		sh -c 'exec >m/raw.bin; printf part; kill -9 $$' || true
		cat m/raw.bin
		printf ', world' >m/raw.bin
		"$0" unmount m
		cat edits/raw.bin`)
	if r.status != 0 || r.stdout != "hello, world" {
		t.Errorf("%+v", r)
	}
}
