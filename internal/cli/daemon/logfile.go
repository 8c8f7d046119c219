package daemon

import (
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/cli/term"
)

const (
	logLimit     = 1 << 20 // nothing rotates the log, so it bounds itself
	logLineWidth = 2000    // as for a message on standard error
)

// A logFile is shared by the background servers of one user.
type logFile struct{ file *os.File }

// startLog returns the log of this server, and sends a crash's trace there too.
// If the file cannot be had, messages are dropped: that is no reason not to mount.
func startLog(dir string) *log.Logger {
	sink, err := openLog()
	if err != nil {
		return log.New(io.Discard, "", 0)
	}
	_ = debug.SetCrashOutput(sink.file, debug.CrashOptions{})
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	return log.New(sink, fmt.Sprintf("[%d] %q: ", os.Getpid(), dir), log.LstdFlags|log.Lmsgprefix)
}

func openLog() (logFile, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return logFile{}, err
		}
		state = filepath.Join(home, ".local", "state")
	}
	dir := filepath.Join(state, "tensorfs")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return logFile{}, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "server.log"), os.O_RDWR|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	return logFile{file}, err
}

// Write appends a message. A full log keeps its newer half, in place, since other servers hold it open.
func (l logFile) Write(message []byte) (int, error) {
	var text []byte
	if info, err := l.file.Stat(); err == nil && info.Size() > logLimit {
		text = make([]byte, logLimit/2)
		n, _ := l.file.ReadAt(text, info.Size()-logLimit/2)
		_, whole, _ := strings.Cut(string(text[:n]), "\n")
		text = []byte(whole)
		if err := l.file.Truncate(0); err != nil {
			return 0, err
		}
	}
	// Further lines are indented, so that text from a model cannot pass for an entry.
	indent := ""
	for line := range strings.Lines(string(message)) {
		text = fmt.Appendln(text, indent+term.Clip(strings.TrimSpace(line), logLineWidth))
		indent = "\t"
	}
	_, err := l.file.Write(text)
	return len(message), err
}
