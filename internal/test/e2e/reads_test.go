package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

var weights = fixture.Random(1, 5<<20+123)

func flipByte(stored []byte, _, _ map[string]any) { stored[len(stored)/2] ^= 1 }

func rawAndZstd(data []byte) []byte {
	return fixture.ZT(map[string]fixture.Blob{
		"raw": {Data: data, Digest: true}, "zstd": {Data: data, Zstd: true, Digest: true},
	})
}

func TestParallelReadsAtAnyOffset(t *testing.T) {
	for _, flag := range []string{"--no-mmap=false", "--no-mmap"} {
		m := mount(t, writeModel(t, rawAndZstd(weights)), flag)
		var readers sync.WaitGroup
		for i := range 8 {
			readers.Go(func() {
				if err := readAround(m.path([]string{"raw.bin", "zstd.bin"}[i%2]), weights, uint64(i)); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		if cache := m.status().Cache; cache.Misses != 1 || cache.BytesWritten != int64(len(weights)) {
			t.Errorf("%+v, want one decode", cache)
		}
	}
}

// readAround compares reads of every size, and then a mapping, with want.
func readAround(path string, want []byte, seed uint64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	random := rand.New(rand.NewPCG(seed, 0))
	for range 40 {
		offset := random.IntN(len(want))
		got := make([]byte, random.IntN(1<<random.IntN(22)))
		n, err := file.ReadAt(got, int64(offset))
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(got[:n], want[offset:min(offset+len(got), len(want))]) {
			return errors.New(path + ": a read gave wrong bytes")
		}
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(want), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	if !bytes.Equal(mapped, want) {
		err = errors.New(path + ": the mapping has wrong bytes")
	}
	return errors.Join(err, unix.Munmap(mapped))
}

func TestOnlyMappedAndSmallReadsFillThePageCache(t *testing.T) {
	m := mount(t, writeModel(t,
		fixture.Safetensors(map[string][]byte{"whole": weights, "mapped": weights, "pieces": weights, "dd": weights})))
	servedAgain := func(name string) bool {
		m.wantBytes(name, weights)
		before := m.status().BytesServed
		m.wantBytes(name, weights)
		return m.status().BytesServed > before
	}
	check(t, readAround(m.path("mapped.bin"), weights, 0))
	pieces := m.open("pieces.bin")
	for range 64 {
		_, err := pieces.Read(make([]byte, 4096))
		check(t, err)
	}
	dd := func() int64 {
		succeed(t, "dd", "bs=4k", "of=/dev/null", "if="+m.path("dd.bin"))
		return m.status().BytesServed
	}
	if first := dd(); dd() != first {
		t.Error("dd with small blocks is not cached from the start")
	}
	if servedAgain("mapped.bin") || servedAgain("pieces.bin") {
		t.Error("a file that was mapped or read in pieces is not cached")
	}
	need(t, kernelIsAtLeast(t, 6, 6), "Linux 6.6, the first that maps direct files")
	if !servedAgain("whole.bin") {
		t.Error("a file that was read whole is cached, and so in memory twice")
	}
}

func kernelIsAtLeast(t *testing.T, major, minor int) bool {
	var system unix.Utsname
	check(t, unix.Uname(&system))
	version := make([]int, 2)
	_, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &version[0], &version[1])
	check(t, err)
	return slices.Compare(version, []int{major, minor}) >= 0
}

func TestDamageCostsOnePart(t *testing.T) {
	source := writeModel(t, fixture.ZT(map[string]fixture.Blob{
		"good":   {Data: weights, Digest: true},
		"raw":    {Data: weights, Digest: true, Edit: flipByte},
		"zstd":   {Data: weights, Zstd: true, Digest: true, Edit: flipByte},
		"broken": {Data: weights, Zstd: true, Edit: func(stored []byte, _, _ map[string]any) { stored[0]++ }},
		"future": {Data: weights, Edit: func(_ []byte, _, component map[string]any) { component["encoding"] = "lz5" }},
	}))
	cache := t.TempDir()
	trusting := mount(t, source, "--no-verify", "--cache-dir", cache)
	for _, name := range []string{"raw.bin", "zstd.bin"} {
		if got := trusting.read(name); len(got) != len(weights) || bytes.Equal(got, weights) {
			t.Errorf("--no-verify does not serve %s as stored", name)
		}
	}
	m := mount(t, source, "--cache-dir", cache)
	m.wantRefused("raw.bin", unix.EIO, "digest mismatch")
	m.wantRefused("zstd.bin", unix.EIO, "digest mismatch")
	m.wantRefused("broken.bin", unix.EIO, "broken zstd")
	m.wantRefused("future.bin", unix.EIO, "lz5")
	m.wantBytes("good.bin", weights)
}

func TestADeletedOrReplacedSourceIsStillServed(t *testing.T) {
	for name, change := range map[string]func(string) error{
		"deleted":      os.Remove,
		"renamed over": func(path string) error { return os.Rename(writeModel(t, rawAndZstd(weights[1:])), path) },
	} {
		t.Run(name, func(t *testing.T) {
			source := writeModel(t, rawAndZstd(weights))
			m := mount(t, source)
			check(t, change(source))
			m.wantBytes("raw.bin", weights)
			m.wantBytes("zstd.bin", weights)
		})
	}
}

func TestAChangedSourceGivesEIO(t *testing.T) {
	for name, change := range map[string]func(string) error{
		"cut": func(path string) error { return os.Truncate(path, 1000) },
		"rewritten": func(path string) error {
			return os.WriteFile(path, rawAndZstd(fixture.Random(2, len(weights))), 0o644)
		},
	} {
		for _, flag := range []string{"--no-mmap=false", "--no-mmap"} {
			t.Run(name+flag, func(t *testing.T) {
				source := writeModel(t, rawAndZstd(weights))
				check(t, os.Chtimes(source, time.Time{}, time.Now().Add(-time.Hour)))
				m := mount(t, source, flag)
				held := m.open("raw.bin")
				m.wantBytes("zstd.bin", weights)
				check(t, change(source))
				if _, err := held.ReadAt(make([]byte, 1<<20), 1<<20); !errors.Is(err, unix.EIO) {
					t.Errorf("read: got %v, want EIO", err)
				}
				m.wantRefused("raw.bin", unix.EIO, "cut or rewritten")
				m.wantRefused("zstd.bin", unix.EIO, "cut or rewritten")
			})
		}
	}
}
