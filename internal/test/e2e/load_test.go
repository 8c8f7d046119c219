package e2e

import (
	"bytes"
	bin "encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

var soak = flag.Duration("soak", 0, "keep the readers of TestManyReaders going for this long")

const (
	readerProcesses = 64
	opensPerReader  = 6
	readsPerOpen    = 4
	readerVariable  = "TENSORFS_TEST_READER"

	spareGoroutines = 20 // go-fuse keeps up to 16 idle readers
	// An idle server is slow to give back its heap's headroom and its pooled buffers.
	spareMemory = 48 << 20
	// The race detector keeps the shadow of the heap's peak, and a history for
	// each goroutine, after Go has freed them. With it only a gross leak shows.
	spareMemoryWithRace = 256 << 20
)

func TestManyReaders(t *testing.T) {
	fixture.Large(t)
	blobs := map[string]fixture.Blob{}
	for i, name := range []string{"raw", "raw-digest", "zstd", "zstd-digest"} {
		data := fixture.Random(byte(i), 2<<20+1234*(i+1))
		for j := 1; j < len(data); j += 2 {
			data[j] &= 0x83 // so that it compresses
		}
		asInt16 := func(_ []byte, object, component map[string]any) {
			object["shape"] = []int{len(data) / 2}
			component["dtype"] = "i16"
		}
		blobs[name] = fixture.Blob{Data: data, Zstd: i >= 2, Digest: i%2 == 1, Edit: asInt16}
	}
	sources := []string{writeModel(t, fixture.ZT(blobs))}
	for _, digest := range []string{"none", "xxh3"} {
		seekable := filepath.Join(t.TempDir(), "seekable.zt")
		succeed(t, binary, "convert", "--zt-version", "2", "--zstd", "--digest", digest, sources[0], seekable)
		sources = append(sources, seekable)
	}

	job, cache, before := readerJob{Soak: *soak}, t.TempDir(), map[mounted]usage{}
	for _, source := range sources {
		m := mount(t, source, "--cache-dir", cache, "--cache-size", "5MiB")
		for name, want := range m.answers(blobs) {
			job.Files = append(job.Files, checkedFile{m.path(name), writeModel(t, want)})
		}
		before[m] = m.usage()
	}
	slices.SortFunc(job.Files, func(a, b checkedFile) int { return strings.Compare(a.Path, b.Path) })
	runReaders(t, job)

	var evictions int64
	for m, began := range before {
		report := m.status()
		t.Logf("%s: served %d MiB, %+v", report.Source, report.BytesServed>>20, report.Cache)
		evictions += report.Cache.Evictions
		if len(report.Errors) > 0 {
			t.Errorf("the server had errors: %+v", report.Errors)
		}
		m.wantUsageBackAt(began)
	}
	if evictions == 0 {
		t.Error("the cache was never short of room")
	}
}

// answers computes the expected files of a model of int16 vectors. A view may format its header in any valid way, so
// the headers are read from the mount before the load test, and only their meaning is checked.
func (m mounted) answers(blobs map[string]fixture.Blob) map[string][]byte {
	whole := m.header(wholeModel, 0, 8)
	var entries map[string]struct {
		DType   string
		Shape   []int
		Offsets [2]int `json:"data_offsets"`
	}
	check(m.t, json.Unmarshal(whole[8:], &entries))
	files, start := map[string][]byte{}, len(whole)
	for _, blob := range blobs {
		whole = append(whole, make([]byte, len(blob.Data))...)
	}
	for name, blob := range blobs {
		count := len(blob.Data) / 2
		entry := entries[name]
		npy := ".tensorfs/npy/" + name + ".npy"
		header := m.header(npy, 8, 2)
		if entry.DType != "I16" || !slices.Equal(entry.Shape, []int{count}) ||
			entry.Offsets[1]-entry.Offsets[0] != 2*count ||
			!bytes.Contains(header, []byte("'<i2'")) || !bytes.Contains(header, fmt.Appendf(nil, "(%d,", count)) {
			m.t.Fatalf("%s has the headers %+v and %q", name, entry, header)
		}
		values := make([]float32, count)
		for i := range values {
			values[i] = float32(int16(bin.LittleEndian.Uint16(blob.Data[2*i:])))
		}
		floats, err := bin.Append(nil, bin.LittleEndian, values)
		check(m.t, err)
		files[name+".bin"] = blob.Data
		files[npy] = append(header, blob.Data...)
		files[".tensorfs/float32/"+name+".bin"] = floats
		copy(whole[start+entry.Offsets[0]:], blob.Data)
	}
	files[wholeModel] = whole
	return files
}

// header reads a file up to the end of a header whose length is a field of width bytes.
func (m mounted) header(name string, field int64, width int) []byte {
	file, length := m.open(name), make([]byte, 8)
	defer file.Close()
	_, err := file.ReadAt(length[:width], field)
	check(m.t, err)
	header := make([]byte, int(field)+width+int(bin.LittleEndian.Uint64(length)))
	_, err = file.ReadAt(header, 0)
	check(m.t, err)
	return header
}

type usage struct{ descriptors, goroutines, memory int }

func (m mounted) usage() usage {
	report := m.status()
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", report.PID))
	check(m.t, err)
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", report.PID))
	check(m.t, err)
	_, anonymous, _ := strings.Cut(string(text), "RssAnon:")
	var kib int
	_, err = fmt.Sscan(anonymous, &kib)
	check(m.t, err)
	return usage{len(descriptors), report.Goroutines, kib << 10}
}

func (m mounted) wantUsageBackAt(began usage) {
	spare := spareMemory
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		spare = spareMemoryWithRace
	}
	if began.goroutines == 0 {
		m.t.Error("status counts no goroutines")
	}
	var now usage
	defer func() { m.t.Logf("began at %+v, ended at %+v", began, now) }()
	await(m.t, func() bool {
		now = m.usage()
		return m.status().OpenFiles == 0 && now.descriptors <= began.descriptors &&
			now.goroutines <= began.goroutines+spareGoroutines && now.memory <= began.memory+spare
	})
}

// checkedFile is a file of a mount, and a plain file with the bytes that it must have.
type checkedFile struct{ Path, Answer string }

type readerJob struct {
	Files []checkedFile
	Seed  uint64
	Soak  time.Duration
}

func runReaders(t *testing.T, job readerJob) {
	self, err := os.Executable()
	check(t, err)
	var readers sync.WaitGroup
	defer readers.Wait()
	for seed := range uint64(readerProcesses) {
		job.Seed = seed
		text, err := json.Marshal(job)
		check(t, err)
		reader := exec.Command(self)
		reader.Env = append(os.Environ(), "GOMAXPROCS=1", readerVariable+"="+string(text))
		readers.Go(func() {
			if output, err := reader.CombinedOutput(); err != nil {
				t.Errorf("reader %d: %v\n%s", seed, err, output)
			}
		})
	}
}

// A reader process is this test binary, run again. It exits here, before TestMain would build the server.
func init() {
	text, isReader := os.LookupEnv(readerVariable)
	if !isReader {
		return
	}
	var job readerJob
	err := json.Unmarshal([]byte(text), &job)
	random, end := rand.New(rand.NewPCG(job.Seed, 0)), time.Now().Add(job.Soak)
	for i := 0; err == nil && (i < opensPerReader || time.Now().Before(end)); i++ {
		err = job.Files[random.IntN(len(job.Files))].visit(random)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// visit opens the file and compares a few ranges, some of which pass its end.
func (c checkedFile) visit(random *rand.Rand) error {
	answer, err := os.Open(c.Answer)
	if err != nil {
		return err
	}
	defer answer.Close()
	size, err := answer.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	file, err := os.Open(c.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	// Otherwise the page cache would soon answer every read, and the server would get none.
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return err
	}
	for range readsPerOpen {
		way := []string{"read", "pread", "mmap"}[random.IntN(3)]
		offset, length := random.Int64N(size), 1+random.Int64N(1<<random.IntN(22))
		want, got := make([]byte, min(length, size-offset)), make([]byte, length)
		if _, err := answer.ReadAt(want, offset); err != nil {
			return err
		}
		n, err := readBy(way, file, got, offset, size)
		if err == nil && !bytes.Equal(got[:n], want) {
			err = fmt.Errorf("wrong bytes (%d, want %d)", n, len(want))
		}
		if err != nil {
			return fmt.Errorf("%s: %s of %d bytes at %d: %w", c.Path, way, length, offset, err)
		}
	}
	return nil
}

func readBy(way string, file *os.File, into []byte, offset, size int64) (int, error) {
	switch way {
	case "read":
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return 0, err
		}
		return file.Read(into)
	case "pread":
		n, err := file.ReadAt(into, offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return n, err
	default:
		sharing := []int{unix.MAP_SHARED, unix.MAP_PRIVATE}[offset%2]
		mapped, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, sharing)
		if err != nil {
			return 0, err
		}
		n := copy(into, mapped[offset:])
		return n, unix.Munmap(mapped)
	}
}
