package cache

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const childLimit = 256 * kib

// TestChild is the second process of the tests below.
func TestChild(t *testing.T) {
	role, dir, ok := strings.Cut(os.Getenv("CACHE_TEST_CHILD"), ":")
	if !ok {
		return
	}
	c := newCache(t, dir, childLimit)
	pause := func() {
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	switch role {
	case "pause":
		getDuring(t, c, "shared", 64*kib, pause)
		return
	case "ledger":
		get(t, c, "first", kib)
		must(t, c.withExistingLedger(func(*ledger) error {
			pause()
			return nil
		}))
		return
	}
	fmt.Println("started")
	churn(t, c, role)
}

func churn(t *testing.T, c *Cache, prefix string) {
	for i := range 200 {
		get(t, c, prefix+strconv.Itoa(i), 20*kib)
		must(t, c.withExistingLedger(func(*ledger) error {
			if got := usage(t, c).Bytes; got > childLimit {
				return fmt.Errorf("%d bytes in the cache", got)
			}
			return nil
		}))
	}
}

func startChild(t *testing.T, role, dir string) (child *exec.Cmd, resume io.Closer) {
	child = exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestChild$")
	child.Env = append(os.Environ(), "CACHE_TEST_CHILD="+role+":"+dir)
	resume, err := child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "started\n" {
		t.Fatalf("child said %q, %v", line, err)
	}
	return child, resume
}

// getBehindChild returns once a Get waits in the kernel for the child's lock.
func getBehindChild(t *testing.T, c *Cache) (filled chan bool) {
	filled = make(chan bool, 1)
	go func() { filled <- get(t, c, "shared", 64*kib) }()
	eventually(t, "Get waits", func() bool {
		locks, _ := os.ReadFile("/proc/locks")
		return strings.Contains(strings.Join(strings.Fields(string(locks)), " "),
			fmt.Sprintf("-> FLOCK ADVISORY WRITE %d ", os.Getpid()))
	})
	return filled
}

func TestOneFillForTwoProcesses(t *testing.T) {
	t.Parallel()
	c := newCache(t, t.TempDir(), childLimit)
	child, resume := startChild(t, "pause", c.dir)
	must(t, c.Tidy())
	filled := getBehindChild(t, c)
	time.Sleep(stallTimeout + 3*heartbeat) // a slow writer is not a stopped one
	must(t, resume.Close())
	if <-filled {
		t.Error("filled twice")
	}
	must(t, child.Wait())
	expectKept(t, c, "shared")
}

func TestAStoppedProcessBlocksNobody(t *testing.T) {
	for role, kept := range map[string][]string{"pause": {"shared"}, "ledger": {"shared", "first"}} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			c, other := newCache(t, dir, childLimit), newCache(t, dir, childLimit)
			child, resume := startChild(t, role, dir)
			must(t, child.Process.Signal(unix.SIGSTOP))
			filled := make(chan bool)
			go func() { filled <- get(t, other, "shared", 64*kib) }()
			if get(t, c, "shared", 64*kib) == <-filled {
				t.Error("those who went on did not share one fill")
			}
			must(t, errors.Join(child.Process.Signal(unix.SIGCONT), resume.Close(), child.Wait()))
			if get(t, c, "shared", 64*kib) {
				t.Error("the entry was lost")
			}
			expectKept(t, c, kept...)
			must(t, c.withExistingLedger(func(l *ledger) error {
				if l.known && l.total != usage(t, c).Bytes || role == "ledger" && l.known {
					t.Errorf("the ledger trusts a total of %d", l.total)
				}
				return nil
			}))
		})
	}
}

func TestALeaseBlocksNobody(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	get(t, c, "a", kib)
	leased, err := os.Open(files(c, "*")[0])
	must(t, err)
	defer leased.Close()
	if _, err := unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		t.Skipf("no lease: %v", err)
	}
	if !get(t, c, "a", kib) {
		t.Error("waited until the kernel broke the lease")
	}
}

func TestWaiterTakesOverFromKilledWriter(t *testing.T) {
	c := newCache(t, t.TempDir(), childLimit)
	child, _ := startChild(t, "pause", c.dir)
	filled := getBehindChild(t, c)
	must(t, child.Process.Kill())
	_ = child.Wait()
	if !<-filled {
		t.Error("served a dead writer's part")
	}
	expectKept(t, c, "shared")
	expectExactLedger(t, c)
}

func TestTidySweepsKilledWriter(t *testing.T) {
	c := newCache(t, t.TempDir(), childLimit)
	child, _ := startChild(t, "pause", c.dir)
	must(t, child.Process.Kill())
	_ = child.Wait()
	if got := usage(t, c); got != (Usage{Bytes: 64 * kib}) {
		t.Errorf("got %+v", got)
	}
	must(t, c.Tidy())
	expectKept(t, c)
	expectExactLedger(t, c)
}

func TestBoundHoldsAcrossProcesses(t *testing.T) {
	c := newCache(t, t.TempDir(), childLimit)
	same, _ := startChild(t, "a", c.dir)
	other, _ := startChild(t, "b", c.dir)
	churn(t, c, "a")
	must(t, same.Wait())
	must(t, other.Wait())
	expectExactLedger(t, c)
}
