package daemon

import (
	"crypto/rand"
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

// A serverLog is the log of one background server.
type serverLog struct {
	*log.Logger
	// temporary is the path of a file that stands in for the user's log, or "".
	temporary string
}

// startLog opens the log for a mount on dir, and sends a crash's trace there too. A user without a writable home gets
// a private temporary file. If that fails too, messages are dropped: a missing log is no reason not to mount.
func startLog(dir string) serverLog {
	var temporary string
	sink, err := openLog()
	if err != nil {
		if sink, err = openTemporaryLog(); err != nil {
			return serverLog{Logger: log.New(io.Discard, "", 0)}
		}
		temporary = sink.file.Name()
	}
	_ = debug.SetCrashOutput(sink.file, debug.CrashOptions{})
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	prefix := fmt.Sprintf("[%d] %q: ", os.Getpid(), dir)
	return serverLog{Logger: log.New(sink, prefix, log.LstdFlags|log.Lmsgprefix), temporary: temporary}
}

// removeTemporary removes a temporary log. That of a server that crashes stays, with the trace in it.
func (l serverLog) removeTemporary() {
	if l.temporary != "" {
		_ = os.Remove(l.temporary)
	}
}

func openTemporaryLog() (logFile, error) {
	folder, err := filepath.Abs(os.TempDir()) // the server changes its working folder
	if err != nil {
		return logFile{}, err
	}
	path := filepath.Join(folder, "tensorfs-server-"+rand.Text()+".log")
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	return logFile{file}, err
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
	// Further lines are indented, so that text from a model cannot pass for a message.
	indent := ""
	for line := range strings.Lines(string(message)) {
		text = fmt.Appendln(text, indent+term.Clip(strings.TrimSpace(line), logLineWidth))
		indent = "\t"
	}
	_, err := l.file.Write(text)
	return len(message), err
}
