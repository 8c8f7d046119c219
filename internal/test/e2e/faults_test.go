package e2e

import (
	"bytes"
	bin "encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// faultModel is a stored model, with the expected last bytes of some of its mounted files.
type faultModel struct {
	stored []byte
	tails  map[string][]byte
}

func faultModels(t *testing.T) map[string]faultModel {
	data, floats := weights[:2<<20+123], []byte{}
	for _, value := range data {
		floats = bin.LittleEndian.AppendUint32(floats, math.Float32bits(float32(value)))
	}
	return map[string]faultModel{
		"raw and zstd": {rawAndZstd(data), map[string][]byte{
			"raw.bin": data, "zstd.bin": data, wholeModel: data,
			".tensorfs/npy/raw.npy": data, ".tensorfs/float32/raw.bin": floats, ".tensorfs/float32/zstd.bin": floats,
		}},
		"seekable": {seekableZT(t, data), map[string][]byte{
			"w.bin": data, wholeModel: data, ".tensorfs/npy/w.npy": data,
		}},
	}
}

// seekableZT has no digest, so that its tensor w is decoded frame by frame.
func seekableZT(t *testing.T, data []byte) []byte {
	out := filepath.Join(t.TempDir(), "model.zt")
	// The zeros make the tensor worth compressing.
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"w": append(make([]byte, 1<<20), data...)}))
	succeed(t, binary, "convert", source, out, "--zt-version", "2", "--zstd", "--digest", "none")
	stored, err := os.ReadFile(out)
	check(t, err)
	if !bytes.Contains(stored, []byte("zstd-seekable")) {
		t.Fatal("convert wrote no seekable part")
	}
	return stored
}

// overwrite changes every byte in place, and keeps the size.
func overwrite(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil {
		_, err = file.Write(fixture.Random(9, int(info.Size())))
	}
	return errors.Join(err, file.Close())
}

var sourceFaults = []struct {
	name    string
	inPlace bool
	apply   func(path string) error
}{
	{"cut", true, func(path string) error { return os.Truncate(path, 1000) }},
	{"rewritten", true, overwrite},
	{"deleted", false, os.Remove},
	{"renamed over", false, func(path string) error {
		return errors.Join(os.WriteFile(path+".new", weights, 0o644), os.Rename(path+".new", path))
	}},
}

// faultTrial is a mount whose source is about to be changed.
type faultTrial struct {
	mounted
	faultModel
	inPlace, noMmap bool
	strike          func()
}

func forEachSourceFault(t *testing.T, test func(*testing.T, faultTrial)) {
	for kind, model := range faultModels(t) {
		for _, fault := range sourceFaults {
			for _, noMmap := range []bool{false, true} {
				flag := fmt.Sprint("--no-mmap=", noMmap)
				t.Run(kind+"/"+fault.name+"/"+flag, func(t *testing.T) {
					source := writeOldModel(t, model.stored)
					m := mount(t, source, flag)
					test(t, faultTrial{m, model, fault.inPlace, noMmap, func() {
						if err := fault.apply(source); err != nil {
							t.Error(err)
						}
					}})
				})
			}
		}
	}
}

var longAgo = time.Unix(1e9, 0)

// writeOldModel backdates the file, since a change within one clock tick would not alter the mtime.
func writeOldModel(t *testing.T, data []byte) string {
	source := writeModel(t, data)
	check(t, os.Chtimes(source, longAgo, longAgo))
	return source
}

const faultPiece = 256 << 10

var errWrongBytes = errors.New("wrong or too few bytes")

// readPiece makes a single read, at an offset within the expected tail of file, and checks the bytes.
func readPiece(file *os.File, tail []byte, offset int) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	got := make([]byte, faultPiece)
	n, err := unix.Pread(int(file.Fd()), got, info.Size()-int64(len(tail)-offset))
	if err == nil && !bytes.Equal(got[:n], tail[offset:min(offset+faultPiece, len(tail))]) {
		return errWrongBytes
	}
	return err
}

func readTail(file *os.File, tail []byte) (err error) {
	for offset := 0; offset < len(tail) && err == nil; offset += faultPiece {
		err = readPiece(file, tail, offset)
	}
	return err
}

func (f faultTrial) wantOutcomeAtOpen() {
	for name, tail := range f.tails {
		if f.inPlace {
			f.wantRefused(name, unix.EIO, "cut or rewritten")
		} else if err := readTail(f.open(name), tail); err != nil {
			f.t.Errorf("%s: %v", name, err)
		}
	}
}

func TestASourceFaultBeforeAnOpen(t *testing.T) {
	forEachSourceFault(t, func(_ *testing.T, f faultTrial) {
		f.strike()
		f.wantOutcomeAtOpen()
	})
}

func TestASourceFaultBetweenReads(t *testing.T) {
	forEachSourceFault(t, func(t *testing.T, f faultTrial) {
		held := map[string]*os.File{}
		for name, tail := range f.tails {
			held[name] = f.open(name)
			check(t, readPiece(held[name], tail, 0))
		}
		passedThrough := f.status().PassthroughOpens > 0
		f.strike()
		for name, tail := range f.tails {
			var want error
			if f.inPlace && (name != "zstd.bin" || !passedThrough) {
				want = unix.EIO
			}
			if err := readPiece(held[name], tail, len(tail)-1000); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
		f.wantOutcomeAtOpen()
	})
}

func TestASourceFaultDuringReads(t *testing.T) {
	forEachSourceFault(t, func(t *testing.T, f faultTrial) {
		var started, readers sync.WaitGroup
		var struck atomic.Bool
		for name, tail := range f.tails {
			file := f.open(name)
			started.Add(1)
			readers.Go(func() {
				err := readPiece(file, tail, 0)
				started.Done()
				for last := false; err == nil && !last; {
					last = struck.Load()
					err = readTail(file, tail)
				}
				racedTheWriter := !f.noMmap && errors.Is(err, errWrongBytes)
				if allowed := f.inPlace && (errors.Is(err, unix.EIO) || racedTheWriter); err != nil && !allowed {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		started.Wait()
		f.strike()
		struck.Store(true)
		readers.Wait()
		f.wantOutcomeAtOpen()
	})
}

// A tool such as rsync --inplace puts the old mtime back when it is done.
func TestASourceThatWasSeenToChangeStaysRefused(t *testing.T) {
	source := writeOldModel(t, fixture.Safetensors(map[string][]byte{"w": weights}))
	m := mount(t, source)
	check(t, overwrite(source))
	m.wantRefused("w.bin", unix.EIO, "cut or rewritten")
	check(t, os.Chtimes(source, longAgo, longAgo))
	m.wantRefused("w.bin", unix.EIO, "cut or rewritten")
}

func TestALazyUnmountServesOpenFilesToTheEnd(t *testing.T) {
	for _, model := range faultModels(t) {
		m := mount(t, writeModel(t, model.stored))
		server, err := unix.PidfdOpen(m.status().PID, 0)
		check(t, err)
		t.Cleanup(func() { unix.Close(server) })
		held := map[string]*os.File{}
		for name := range model.tails {
			held[name] = m.open(name)
		}
		succeed(t, binary, "unmount", "--lazy", m.root)
		if isMounted(t, m.root) {
			t.Error("still mounted")
		}
		succeed(t, binary, "mount", example, m.root)
		for name, file := range held {
			check(t, errors.Join(readTail(file, model.tails[name]), file.Close()))
		}
		await(t, func() bool {
			exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(server), Events: unix.POLLIN}}, 0)
			return exited == 1
		})
		m.read("__index__.json") // the old server did not unmount the new mount
	}
}
