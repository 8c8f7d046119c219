//go:build linux

package writable_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/overlay/writable"
)

const (
	chunkSize  = 4096
	tensorSize = 4 * chunkSize
)

var tensorNames = []string{"a", "b", "c"}

// A trackedFile is what the test knows about a file of the plain folder besides its bytes.
type trackedFile struct {
	// versions are the contents that the model may have for it, and that a kill may leave.
	versions []string
	writer   *openFile
}

// An openFile is one open of a file in both folders. It plays the kernel's part for the handle.
type openFile struct {
	tracked     *trackedFile
	handle      *writable.Handle
	plain       *os.File // stays open, to read the reference
	descriptors int
	mapping     []byte
	isRewriting bool
	written     map[int64]bool // the offsets of the chunks that the rewrite has written
}

// A loadedModel is a view that stays open, with the tensors that it had at first.
type loadedModel struct {
	snapshot *writable.Snapshot
	tensors  map[string]string
}

// A simulation does the same to a writable folder and to a plain one.
type simulation struct {
	t        *testing.T
	random   *rand.Rand
	folder   folder
	disk     string // holds the overlay
	canFill  bool
	isFull   bool
	plain    string
	files    map[string]*trackedFile // by tensor name
	open     []*openFile
	loaded   []loadedModel
	refusals int // for lack of space
}

func TestRandomOperationsAgreeWithAPlainFolder(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed >= 6 {
				fixture.Large(t)
			}
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed).run(400) })
		})
	}
}

func TestAMappingOfAGrownFileHasItsSpace(t *testing.T) {
	s := newSimulation(t, 0)
	defer s.folder.Close()
	if !s.canFill {
		t.Skip("it needs the right to mount a tmpfs")
	}
	h := s.folder.open("a.bin", os.O_RDWR|os.O_TRUNC)
	defer h.Close()
	check(t, h.Write([]byte{0}, 4*tensorSize-1)) // as np.memmap does
	s.toggleFull()
	check(t, h.WriteBack(make([]byte, 4*tensorSize), 0))
}

func TestAViewOnAFullDiskWaitsForACloseThatIsReportedLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t, 0)
		defer s.folder.Close()
		if !s.canFill {
			t.Skip("it needs the right to mount a tmpfs")
		}
		edit := strings.Repeat("x", tensorSize)
		h := s.folder.open("a.bin", os.O_WRONLY|os.O_TRUNC)
		check(t, errors.Join(h.Write([]byte(edit), 0), h.Flush()))
		s.toggleFull()
		time.AfterFunc(100*time.Millisecond, func() { _ = h.Close() })
		s.folder.wantView("a", edit)
	})
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), disk: t.TempDir(), plain: t.TempDir(),
		files: map[string]*trackedFile{},
	}
	s.canFill = unix.Mount("tmpfs", s.disk, "tmpfs", 0, "size=1m") == nil
	if s.canFill {
		t.Cleanup(func() { _ = unix.Unmount(s.disk, unix.MNT_DETACH) })
	} else {
		t.Log("without the right to mount a tmpfs, the disk is never full")
	}
	tensors := map[string][]byte{}
	for i, name := range tensorNames {
		tensors[name] = fixture.Random(byte(i), tensorSize)
		fixture.Write(t, tensors[name], s.plain, name+".bin")
		s.files[name] = &trackedFile{versions: []string{string(tensors[name])}}
	}
	s.folder = openFolder(t, openModel(t, tensors), s.disk+"/edits")
	return s
}

func (s *simulation) run(steps int) {
	operations := []struct {
		name   string
		weight int
		run    func()
	}{
		{"open", 6, s.openAny}, {"write", 10, s.write}, {"write all", 4, s.writeAll}, {"truncate", 2, s.truncate},
		{"dup and close", 5, s.closeDuplicate}, {"close", 6, s.closeDescriptor}, {"fsync", 2, s.sync},
		{"mmap", 3, s.mmap}, {"write mapped", 5, s.writeMapped}, {"munmap", 3, s.munmap},
		{"rename", 1, s.rename}, {"remove", 1, s.remove}, {"load", 2, s.load}, {"view", 6, s.checkViews},
		{"kill", 1, s.kill}, {"fill or free the disk", 2, s.toggleFull},
	}
	var weighted []int
	for i, operation := range operations {
		weighted = append(weighted, slices.Repeat([]int{i}, operation.weight)...)
	}
	var history []string
	defer func() {
		if s.t.Failed() {
			s.t.Logf("step %d, after %q", len(history), history[max(0, len(history)-12):])
		}
		_ = s.folder.Close()
	}()
	for range steps {
		operation := operations[weighted[s.random.IntN(len(weighted))]]
		history = append(history, operation.name)
		operation.run()
		s.checkFiles()
	}
	s.finish()
}

// finish closes everything, after which the model must be the plain folder, and the overlay hold nothing hidden.
func (s *simulation) finish() {
	for _, o := range slices.Clone(s.open) {
		o.descriptors = 0
		s.unmap(o)
	}
	s.checkViews()
	s.unload(0)
	check(s.t, s.folder.Close())
	if hidden, _ := filepath.Glob(s.folder.Dir() + "/.tensorfs-draft-*"); hidden != nil {
		s.t.Errorf("%q are left", hidden)
	}
	if s.canFill && s.refusals == 0 {
		s.t.Error("the disk was never too full")
	}
}

func (s *simulation) anyName() string { return tensorNames[s.random.IntN(len(tensorNames))] }

func (s *simulation) plainPath(name string) string { return s.plain + "/" + name + ".bin" }

// anyOpen returns an open file that fits, or nil.
func (s *simulation) anyOpen(fits func(*openFile) bool) *openFile {
	candidates := slices.DeleteFunc(slices.Clone(s.open), func(o *openFile) bool { return !fits(o) })
	if len(candidates) == 0 {
		return nil
	}
	return candidates[s.random.IntN(len(candidates))]
}

func hasDescriptor(o *openFile) bool { return o.descriptors > 0 }
func isWriter(o *openFile) bool      { return o.tracked.writer == o }
func canWrite(o *openFile) bool      { return hasDescriptor(o) && isWriter(o) }
func isMapped(o *openFile) bool      { return o.mapping != nil }

func (o *openFile) content() string {
	buffer := make([]byte, 1<<16)
	n, _ := o.plain.ReadAt(buffer, 0)
	return string(buffer[:n])
}

// isRefused reports whether an operation has failed for lack of space, which it may only on a full disk.
func (s *simulation) isRefused(err error) bool {
	s.t.Helper()
	if s.isFull && errors.Is(err, unix.ENOSPC) {
		s.refusals++
		return true
	}
	check(s.t, err)
	return false
}

func (s *simulation) openAny() {
	name := s.anyName()
	flags := []int{os.O_RDONLY, os.O_RDWR, os.O_RDWR | os.O_TRUNC, os.O_RDWR | os.O_TRUNC}[s.random.IntN(4)]
	tracked := s.files[name]
	switch {
	case tracked == nil:
		flags = os.O_RDWR | os.O_CREATE | os.O_TRUNC
	case tracked.writer != nil:
		flags = os.O_RDONLY
	}
	h, err := s.folder.tryOpen(name+".bin", flags)
	if s.isRefused(err) {
		return
	}
	plain, err := os.OpenFile(s.plainPath(name), flags, 0o644)
	check(s.t, err)
	if tracked == nil {
		tracked = &trackedFile{versions: []string{""}}
		s.files[name] = tracked
	}
	o := &openFile{tracked: tracked, handle: h, plain: plain, descriptors: 1}
	if flags != os.O_RDONLY {
		tracked.writer = o
	}
	if flags&os.O_TRUNC != 0 {
		o.beginRewrite()
	}
	s.open = append(s.open, o)
}

func (o *openFile) beginRewrite() {
	o.isRewriting = true
	o.written = map[int64]bool{}
}

// mayPublish notes a moment at which the model may take the file as it is: any, unless it is an incomplete rewrite.
func (o *openFile) mayPublish() {
	content := o.content()
	isComplete := len(content) == tensorSize && len(o.written) == tensorSize/chunkSize
	if !o.isRewriting || isComplete {
		o.tracked.versions = append(o.tracked.versions, content)
	}
}

// mustPublish notes that the model must take the file as it is.
func (o *openFile) mustPublish() {
	o.isRewriting = false
	o.tracked.versions = []string{o.content()}
}

// changed applies a change to the plain folder too, unless it has failed. A rewrite that fails is undone there.
func (s *simulation) changed(o *openFile, err error, change func() error) {
	s.t.Helper()
	if !s.isRefused(err) {
		check(s.t, change())
		o.mayPublish()
		return
	}
	if !o.handle.HasFailed() {
		return
	}
	restored := readHandle(s.t, o.handle)
	s.wantVersion(o.tracked, restored, "after a failed write")
	check(s.t, o.plain.Truncate(0))
	_, err = o.plain.WriteAt([]byte(restored), 0)
	check(s.t, err)
	if !errors.Is(o.handle.Flush(), unix.ENOSPC) {
		s.t.Fatal("close does not report the failure")
	}
	o.descriptors = 0
	s.unmap(o)
}

func (s *simulation) writeChunk(o *openFile, offset int64) {
	data := fixture.Random(byte(s.random.Int()), chunkSize)
	s.changed(o, o.handle.Write(data, offset), func() error {
		if o.isRewriting {
			o.written[offset] = true
		}
		_, err := o.plain.WriteAt(data, offset)
		return err
	})
}

func (s *simulation) write() {
	if o := s.anyOpen(canWrite); o != nil {
		s.writeChunk(o, chunkSize*s.random.Int64N(5)) // the last lies past the tensor's end
	}
}

// writeAll writes a tensor in chunks as numpy does, which closes a duplicate after each.
func (s *simulation) writeAll() {
	o := s.anyOpen(canWrite)
	for offset := int64(0); o != nil && canWrite(o) && offset < tensorSize; offset += chunkSize {
		s.writeChunk(o, offset)
		if canWrite(o) {
			check(s.t, o.handle.Flush())
		}
	}
}

func (s *simulation) truncate() {
	o := s.anyOpen(func(o *openFile) bool { return canWrite(o) && !isMapped(o) })
	if o == nil {
		return
	}
	size := []int64{0, chunkSize, tensorSize, tensorSize}[s.random.IntN(4)]
	s.changed(o, o.handle.Truncate(s.t.Context(), size), func() error {
		if size == 0 {
			o.beginRewrite()
		}
		maps.DeleteFunc(o.written, func(offset int64, _ bool) bool { return offset >= size })
		return o.plain.Truncate(size)
	})
}

func (s *simulation) closeDuplicate() {
	if o := s.anyOpen(hasDescriptor); o != nil {
		duplicate, err := sys.Dup(o.plain)
		check(s.t, errors.Join(err, duplicate.Close(), o.handle.Flush()))
	}
}

func (s *simulation) closeDescriptor() {
	if o := s.anyOpen(hasDescriptor); o != nil {
		check(s.t, o.handle.Flush())
		o.descriptors--
		s.releaseIfUnused(o)
	}
}

func (s *simulation) releaseIfUnused(o *openFile) {
	if hasDescriptor(o) || isMapped(o) {
		return
	}
	check(s.t, o.handle.Close())
	if isWriter(o) {
		o.mustPublish()
		o.tracked.writer = nil
	}
	check(s.t, o.plain.Close())
	s.open = slices.DeleteFunc(s.open, func(other *openFile) bool { return other == o })
}

func (s *simulation) sync() {
	if o := s.anyOpen(func(*openFile) bool { return true }); o != nil {
		check(s.t, o.handle.Sync(s.t.Context()))
		if isWriter(o) {
			o.mustPublish()
		}
	}
}

func (s *simulation) mmap() {
	o := s.anyOpen(func(o *openFile) bool { return canWrite(o) && !isMapped(o) && o.content() != "" })
	if o != nil {
		var err error
		o.mapping, err = unix.Mmap(int(o.plain.Fd()), 0, len(o.content()), unix.PROT_WRITE, unix.MAP_SHARED)
		check(s.t, err)
	}
}

// writeMapped must work on a full disk too, since nobody would hear of a failure.
func (s *simulation) writeMapped() {
	o := s.anyOpen(isMapped)
	if o == nil {
		return
	}
	offset := chunkSize * s.random.Int64N(int64(len(o.mapping)/chunkSize))
	data := fixture.Random(byte(s.random.Int()), chunkSize)
	check(s.t, o.handle.WriteBack(data, offset))
	copy(o.mapping[offset:], data)
	if o.isRewriting {
		o.written[offset] = true
	}
	o.mayPublish()
}

func (s *simulation) munmap() {
	if o := s.anyOpen(isMapped); o != nil {
		s.unmap(o)
	}
}

func (s *simulation) unmap(o *openFile) {
	if isMapped(o) {
		check(s.t, unix.Munmap(o.mapping))
		o.mapping = nil
	}
	s.releaseIfUnused(o)
}

func (s *simulation) rename() {
	from, to := s.anyName(), s.anyName()
	tracked := s.files[from]
	if tracked == nil || s.isRefused(s.folder.Rename(s.t.Context(), from+".bin", to+".bin", true)) {
		return
	}
	check(s.t, os.Rename(s.plainPath(from), s.plainPath(to)))
	delete(s.files, from)
	s.files[to] = tracked
	if o := tracked.writer; o != nil && o.isRewriting && len(tracked.versions) > 1 {
		o.isRewriting = false // it may have been published, and a move makes that final
		o.mayPublish()
	}
}

func (s *simulation) remove() {
	if name := s.anyName(); s.files[name] != nil {
		check(s.t, s.folder.Remove(name+".bin", false))
		check(s.t, os.Remove(s.plainPath(name)))
		if o := s.files[name].writer; o != nil {
			o.isRewriting = false // it is no tensor any more
			o.mayPublish()
		}
		delete(s.files, name)
	}
}

func (s *simulation) toggleFull() {
	if !s.canFill {
		return
	}
	if s.isFull {
		check(s.t, os.Remove(s.disk+"/filler"))
	} else if err := os.WriteFile(s.disk+"/filler", make([]byte, 2<<20), 0o644); !errors.Is(err, unix.ENOSPC) {
		s.t.Fatalf("filling the disk: %v", err)
	}
	s.isFull = !s.isFull
}

func (s *simulation) wantVersion(tracked *trackedFile, got, when string) {
	s.t.Helper()
	isWrongSize := func(version string) bool { return len(version) != tensorSize }
	if got == unreadable && slices.ContainsFunc(tracked.versions, isWrongSize) {
		return
	}
	if !slices.Contains(tracked.versions, got) {
		s.t.Fatalf("%s: %d bytes, %.12q, which are none of the %d versions", when, len(got), got, len(tracked.versions))
	}
}

func (s *simulation) wantTensor(name, got, when string) {
	s.t.Helper()
	if tracked := s.files[name]; tracked != nil {
		s.wantVersion(tracked, got, name+" "+when)
	} else if got != unreadable {
		s.t.Fatalf("%s %s: it was removed", name, when)
	}
}

func (s *simulation) checkViews() {
	if s.isFull { // a view of a file that is being written needs space
		return
	}
	for _, name := range tensorNames {
		s.wantTensor(name, s.folder.view(name), "in its view")
	}
}

func (s *simulation) load() {
	snapshot, err := s.folder.View(s.t.Context(), wholeModel)
	if s.isRefused(err) {
		return
	}
	loaded := loadedModel{snapshot: snapshot, tensors: map[string]string{}}
	for _, name := range tensorNames {
		loaded.tensors[name] = tensorIn(s.t, snapshot.Model, name)
		s.wantTensor(name, loaded.tensors[name], "in the whole model")
	}
	s.loaded = append(s.loaded, loaded)
	s.unload(2)
}

// unload releases all but the latest models.
func (s *simulation) unload(keep int) {
	for ; len(s.loaded) > keep; s.loaded = s.loaded[1:] {
		s.loaded[0].snapshot.Release()
	}
}

// kill starts again from the files that the overlay has at this moment.
func (s *simulation) kill() {
	if s.isFull {
		s.toggleFull()
	}
	dir := s.folder.Dir()
	saved := s.t.TempDir()
	check(s.t, os.CopyFS(saved, os.DirFS(dir)))
	for _, o := range slices.Clone(s.open) {
		o.tracked.writer = nil
		o.descriptors = 0
		o.handle.Abort()
		s.unmap(o)
	}
	s.unload(0)
	check(s.t, errors.Join(s.folder.Close(), os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(saved))))

	s.folder = openFolder(s.t, s.folder.source, dir)
	for name, tracked := range s.files {
		survivor := s.folder.read(name + ".bin")
		s.wantVersion(tracked, survivor, name+" after a kill")
		tracked.versions = []string{survivor}
		check(s.t, os.WriteFile(s.plainPath(name), []byte(survivor), 0o644))
	}
}

// checkFiles compares the two folders, their open files, and the loaded models with what they were.
func (s *simulation) checkFiles() {
	s.t.Helper()
	entries, err := s.folder.List(".")
	check(s.t, err)
	got := map[string]string{}
	for _, entry := range entries {
		if name, isData := strings.CutSuffix(entry.Name, ".bin"); isData {
			got[name] = s.folder.read(entry.Name)
		}
	}
	want := map[string]string{}
	for _, name := range tensorNames {
		if data, err := os.ReadFile(s.plainPath(name)); err == nil {
			want[name] = string(data)
		}
	}
	if !maps.Equal(got, want) {
		s.t.Fatalf("got %.12q, want %.12q", got, want)
	}
	for _, o := range s.open {
		if readHandle(s.t, o.handle) != o.content() {
			s.t.Fatal("an open file differs from the plain folder's")
		}
	}
	for _, loaded := range s.loaded {
		for name, want := range loaded.tensors {
			if tensorIn(s.t, loaded.snapshot.Model, name) != want {
				s.t.Fatalf("%s has changed in a loaded model", name)
			}
		}
	}
}
