package e2e

import (
	bin "encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// serverReads returns how many bytes the server has got from read calls.
func (m mounted) serverReads() int {
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", m.status().PID))
	need(m.t, err == nil, "a kernel that counts I/O")
	count, err := strconv.Atoi(string(regexp.MustCompile(`rchar: (\d+)`).FindSubmatch(counters)[1]))
	check(m.t, err)
	return count
}

func TestMountingAndListingViewsReadNoTensorData(t *testing.T) {
	for kind, model := range faultModels(t) {
		m := mount(t, writeModel(t, model.stored), "--no-mmap")
		succeed(t, "ls", "-lR", m.root, m.path(".tensorfs"))
		m.read("__index__.json")
		if read, cache := m.serverReads(), m.status().Cache; read > 1<<20 || cache.Misses != 0 {
			t.Errorf("%s: the server read %d bytes; %+v", kind, read, cache)
		}
	}
}

func TestADigestIsCheckedAtTheFirstOpenOnly(t *testing.T) {
	m := mount(t, writeModel(t, rawAndZstd(weights)), "--no-mmap")
	for open, want := range []bool{true, false} {
		before := m.serverReads()
		m.open("raw.bin")
		if read := m.serverReads() - before; read >= len(weights) != want {
			t.Errorf("open %d read %d bytes", open, read)
		}
	}
}

func TestAnUnknownDigestIsServedAndReportedUnchecked(t *testing.T) {
	source := writeModel(t, fixture.ZT(map[string]fixture.Blob{
		"w": {Data: weights, Edit: func(_ []byte, _, component map[string]any) { component["digest"] = "sha9:00ff" }},
	}))
	mount(t, source).wantBytes("w.bin", weights)
	report := succeed(t, binary, "verify", source)
	if !regexp.MustCompile(`(?i)unchecked|not checked`).MatchString(report) {
		t.Error(report)
	}
}

func TestTheSourceIsNeverOpenedForWriting(t *testing.T) {
	forEachFaultModel(t, func(t *testing.T, model faultModel, source, flag string) {
		watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		check(t, err)
		defer unix.Close(watch)
		_, err = unix.InotifyAddWatch(watch, source, unix.IN_CLOSE|unix.IN_MODIFY|unix.IN_ATTRIB)
		check(t, err)
		m := mount(t, source, flag)
		model.readTails(t, m)
		succeed(t, binary, "unmount", m.root)
		var seen uint32
		await(t, func() bool {
			events := make([]byte, 4096)
			n, _ := unix.Read(watch, events)
			for at := 0; at < n; at += unix.SizeofInotifyEvent {
				seen |= bin.NativeEndian.Uint32(events[at+4:])
			}
			return seen != 0
		})
		if seen != unix.IN_CLOSE_NOWRITE {
			t.Errorf("the source had the events %#x", seen)
		}
	})
}

func TestAModelNamesOnlyRegularFilesBesideIt(t *testing.T) {
	parent := t.TempDir()
	shard := fixture.Safetensors(map[string][]byte{"w": []byte("beside")})
	dir := filepath.Join(parent, "model")
	outside := fixture.Write(t, shard, parent, "outside")
	fixture.Write(t, shard, dir, "sub", "shard")
	check(t, errors.Join(unix.Mkfifo(dir+"/fifo", 0o644), os.Symlink("fifo", dir+"/to-fifo"),
		os.Symlink(outside, dir+"/link")))
	// The index is a symlink too. The names in it are relative to the link, not to its target.
	index := filepath.Join(dir, "model.safetensors.index.json")
	check(t, os.Symlink("../blob", index))
	name := func(file string) {
		fixture.Write(t, fmt.Appendf(nil, `{"weight_map": {"w": %q}}`, file), parent, "blob")
	}
	for file, cause := range map[string]string{
		outside: "relative", "../outside": "relative", "sub/../sub/shard": "relative", "outside": "no such file",
		"sub": "regular", "fifo": "regular", "to-fifo": "regular",
	} {
		name(file)
		root := mountpoint(t)
		wantFailure(t, run(t, binary, "mount", index, root), 3, file, cause)
		wantGone(t, root)
	}
	for _, file := range []string{"sub/shard", "./sub/shard", "link"} {
		name(file)
		mount(t, index).wantBytes("w.bin", []byte("beside"))
	}
}
