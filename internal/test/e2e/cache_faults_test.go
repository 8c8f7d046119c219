package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

func cacheFiles(t *testing.T, cache, pattern string) []string {
	files, err := filepath.Glob(filepath.Join(cache, "*", pattern))
	check(t, err)
	return files
}

// stallCache blocks every decode. It imitates a live process that holds the cache's lock, by taking the lock and
// touching the ledger as a heartbeat.
func stallCache(t *testing.T, cache string) (resume func()) {
	ledger, err := os.Open(cacheFiles(t, cache, "ledger")[0])
	check(t, err)
	check(t, unix.Flock(int(ledger.Fd()), unix.LOCK_EX))
	var beating sync.WaitGroup
	beating.Go(func() {
		for _, err := ledger.Stat(); err == nil; _, err = ledger.Stat() {
			_ = os.Chtimes(ledger.Name(), time.Now(), time.Now())
			time.Sleep(50 * time.Millisecond)
		}
	})
	resume = func() {
		ledger.Close()
		beating.Wait()
	}
	t.Cleanup(resume)
	return resume
}

// readTails reads each of the model's files through each mount, all at once.
func (model faultModel) readTails(t *testing.T, mounts ...mounted) {
	var readers sync.WaitGroup
	for _, m := range mounts {
		for name, tail := range model.tails {
			readers.Go(func() {
				file, err := os.Open(m.path(name))
				if err == nil {
					err = errors.Join(readTail(file, tail), file.Close())
				}
				if err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
	}
	readers.Wait()
}

func forEachFaultModel(t *testing.T, test func(t *testing.T, model faultModel, source, flag string)) {
	for kind, model := range faultModels(t) {
		for _, flag := range []string{"--no-mmap=false", "--no-mmap"} {
			t.Run(kind+"/"+flag, func(t *testing.T) { test(t, model, writeModel(t, model.stored), flag) })
		}
	}
}

func TestAServerKilledInADecodeLeavesNoEntry(t *testing.T) {
	fixture.Large(t)
	data := bytes.Repeat(weights[:100_003], 600)
	source := writeModel(t, fixture.ZT(map[string]fixture.Blob{"w": {Data: data, Zstd: true}}))
	cache := t.TempDir()
	root := mountpoint(t)
	m := mounted{t, root}
	await(t, func() bool { // retry if the decode finished before the kill
		check(t, os.RemoveAll(cache))
		succeed(t, binary, "mount", "--cache-dir", cache, source, root)
		reader := exec.Command("cmp", "/dev/null", m.path("w.bin"))
		check(t, reader.Start())
		await(t, func() bool { return m.status().Cache.BytesWritten > 0 })
		written := m.status().Cache.BytesWritten
		m.kill()
		_ = reader.Wait()
		if written == int64(len(data)) || len(cacheFiles(t, cache, "*.part")) == 0 {
			return false
		}
		if status := reader.ProcessState.ExitCode(); status != 2 {
			t.Errorf("cmp ended with %d, as if its open had worked", status)
		}
		return true
	})
	succeed(t, binary, "mount", "--cache-dir", cache, source, root)
	await(t, func() bool { return len(cacheFiles(t, cache, "*.part")) == 0 })
	m.wantBytes("w.bin", data)
	if got := m.status().Cache; got.Hits != 0 || got.Misses != 1 {
		t.Errorf("%+v, want a new decode", got)
	}
}

func TestACacheSmallerThanAnyEntryKeepsNone(t *testing.T) {
	forEachFaultModel(t, func(t *testing.T, model faultModel, source, flag string) {
		cache := t.TempDir()
		model.readTails(t, mount(t, source, flag, "--cache-dir", cache, "--cache-size", "4KiB"))
		await(t, func() bool { return len(cacheFiles(t, cache, "[0-9a-f]*")) == 0 })
	})
}

func TestTheCacheIsDeletedUnderItsReaders(t *testing.T) {
	forEachFaultModel(t, func(t *testing.T, model faultModel, source, flag string) {
		cache := filepath.Join(t.TempDir(), "cache")
		m, done := mount(t, source, flag, "--cache-dir", cache), make(chan struct{})
		go func() {
			defer close(done)
			for range 3 {
				model.readTails(t, m)
			}
		}()
		await(t, func() bool {
			_ = os.RemoveAll(cache) // fails if the server has just made a file
			select {
			case <-done:
				return true
			default:
				return false
			}
		})
	})
}

func TestTwoMountsAtOnceDecodeEachEntryOnce(t *testing.T) {
	forEachFaultModel(t, func(t *testing.T, model faultModel, source, flag string) {
		cache := t.TempDir()
		a := mount(t, source, flag, "--cache-dir", cache)
		b := mount(t, source, flag, "--cache-dir", cache)
		model.readTails(t, a, b)
		decoded := a.status().Cache.Misses + b.status().Cache.Misses
		entries := len(cacheFiles(t, cache, "[0-9a-f]*"))
		if entries == 0 || decoded != int64(entries) {
			t.Errorf("%d decodes for %d entries", decoded, entries)
		}
	})
}

func TestAFullCacheDiskGivesENOSPCUntilSpaceIsFreed(t *testing.T) {
	forEachFaultModel(t, func(t *testing.T, model faultModel, source, flag string) {
		disk := t.TempDir()
		need(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m") == nil, "the right to mount a tmpfs")
		t.Cleanup(func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
		filler := fixture.Write(t, make([]byte, 8<<20), disk, "filler")
		m := mount(t, source, flag, "--cache-dir", disk)
		for name, tail := range model.tails {
			var want error = unix.ENOSPC
			if strings.Contains(name, "raw.") {
				want = nil
			}
			file, err := os.Open(m.path(name))
			if err == nil {
				err = errors.Join(readTail(file, tail), file.Close())
			}
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
		check(t, os.Remove(filler))
		model.readTails(t, m)
	})
}

func TestOtherUsersAreRefusedAtTheCacheEvenWithAllowOther(t *testing.T) {
	cache := openFolder(t)
	defer unix.Umask(unix.Umask(0))
	m := mount(t, writeModel(t, rawAndZstd(weights)), "--allow-other", "--cache-dir", cache)
	nobodyReads := func(path string) bool {
		cat := exec.Command("cat", path)
		cat.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return cat.Run() == nil
	}
	if !nobodyReads(m.path("zstd.bin")) || !nobodyReads(fixture.Write(t, nil, cache, "public")) {
		t.Fatal("the other user cannot reach the mount, or the cache's parent")
	}
	files := cacheFiles(t, cache, "*")
	if len(files) < 2 {
		t.Errorf("the cache holds %q, want an entry and the ledger", files)
	}
	for _, file := range files {
		if nobodyReads(file) {
			t.Errorf("another user read %s", file)
		}
	}
}

func TestAReaderKilledInAReadDoesNotFailAnother(t *testing.T) {
	data := append(make([]byte, 1<<20), weights...)
	cache := t.TempDir()
	m := mount(t, writeModel(t, seekableZT(t, weights)), "--cache-dir", cache)
	check(t, readPiece(m.open("w.bin"), weights, len(weights)-faultPiece))
	resume := stallCache(t, cache)

	killed := exec.Command("cat", m.path("w.bin"))
	other := exec.Command("cmp", m.path("w.bin"), writeModel(t, data))
	check(t, killed.Start())
	await(t, func() bool { return len(cacheFiles(t, cache, "*.part")) > 0 })
	check(t, errors.Join(other.Start(), killed.Process.Kill()))
	resume()
	if killed.Wait() == nil {
		t.Error("the reader was not killed")
	}
	check(t, other.Wait())
}
