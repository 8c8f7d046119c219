package daemon

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/mount/mounts"
)

// TestMain plays the server when Start runs this binary again.
func TestMain(m *testing.M) {
	if !IsChild() {
		os.Setenv("XDG_STATE_HOME", os.DevNull) // no log in the real home
		os.Exit(m.Run())
	}
	switch os.Args[1] {
	case "serve":
		os.Exit(int(exit.Of(ServeParent(context.Background(), Config{Source: os.Args[2], Dir: os.Args[3]}))))
	case "claim-and-die":
		if _, err := mounts.Claim(os.Args[2]); err != nil {
			os.Exit(41)
		}
	case "hang":
		time.Sleep(time.Hour)
	case "look-for":
		if target, _ := os.Readlink("/proc/self/fd/" + os.Args[2]); target == os.Args[3] {
			os.Exit(41)
		}
	}
	os.Exit(40)
}

func TestStartGivesTheServersError(t *testing.T) {
	dir := t.TempDir()
	_, err := Start(t.Context(), []string{"serve", dir + "/absent.zt", dir + "/m"}, dir+"/m", nil)
	if exit.Of(err) != exit.Source || !strings.Contains(err.Error(), "absent.zt") {
		t.Errorf("status %d: %v", exit.Of(err), err)
	}
}

func TestStartReportsASilentDeath(t *testing.T) {
	dir := t.TempDir() + "/m"
	_, err := Start(t.Context(), []string{"claim-and-die", dir}, dir, nil)
	if _, err := os.Stat(dir); err == nil {
		t.Error("the folder is left")
	}
	if exit.Of(err) != exit.Mount || !strings.Contains(err.Error(), "exit status 40") {
		t.Errorf("status %d: %v", exit.Of(err), err)
	}
}

func TestStartStopsTheServerWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(ctx, []string{"hang"}, t.TempDir(), nil); !errors.Is(err, ErrInterrupted) {
		t.Errorf("got %v", err)
	}
}

func TestServerInheritsNoDescriptor(t *testing.T) {
	path := t.TempDir() + "/lock"
	fd, err := syscall.Open(path, syscall.O_CREAT|syscall.O_WRONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(fd)
	_, err = Start(t.Context(), []string{"look-for", strconv.Itoa(fd), path}, t.TempDir(), nil)
	if err == nil || !strings.Contains(err.Error(), "exit status 40") {
		t.Errorf("got %v", err)
	}
}
