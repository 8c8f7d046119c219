package e2e

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

func TestListingDecodesNothing(t *testing.T) {
	m := mount(t, writeModel(t, rawAndZstd(weights)))
	succeed(t, "ls", "-lR", m.root)
	m.read("zstd.json")
	if report := m.status(); report.Cache.Misses != 0 || report.BytesServed != 0 {
		t.Errorf("%+v", report)
	}
}

func TestTheCacheIsSharedKeptAndDisposable(t *testing.T) {
	source, cache := writeModel(t, rawAndZstd(weights)), t.TempDir()
	first := mount(t, source, "--cache-dir", cache)
	first.wantBytes("zstd.bin", weights)
	succeed(t, binary, "unmount", first.root)

	second := mount(t, source, "--cache-dir", cache)
	second.wantBytes("zstd.bin", weights)
	if got := second.status().Cache; got.Hits != 1 || got.Misses != 0 {
		t.Errorf("second mount: %+v", got)
	}
	held := second.open("zstd.bin")
	check(t, os.RemoveAll(cache))
	check(t, readAround(held.Name(), weights, 0))
	held.Close()
	second.wantBytes("zstd.bin", weights)
}

func TestARewriteThatKeepsSizeAndMtimeIsNotServedFromTheCache(t *testing.T) {
	cache, source, then := t.TempDir(), writeModel(t, nil), time.Now().Add(-time.Hour)
	for seed := range byte(2) {
		data := fixture.Random(seed, 200_000)
		check(t, os.WriteFile(source, fixture.ZT(map[string]fixture.Blob{"w": {Data: data, Zstd: true}}), 0o644))
		check(t, os.Chtimes(source, then, then))
		mount(t, source, "--cache-dir", cache).wantBytes("w.bin", data)
	}
}

func TestAPartLargerThanTheCacheStillReads(t *testing.T) {
	mount(t, writeModel(t, rawAndZstd(weights)), "--cache-size", "1MiB").wantBytes("zstd.bin", weights)
}

func TestAPartLargerThanTheDiskGivesENOSPC(t *testing.T) {
	const petabyte = 1 << 50
	m := mount(t, writeModel(t, fixture.ZT(map[string]fixture.Blob{
		"huge": {Data: []byte{0}, Zstd: true, Edit: func(_ []byte, object, component map[string]any) {
			object["shape"] = []int{petabyte}
			component["uncompressed_length"] = petabyte
		}},
	})))
	m.wantRefused("huge.bin", unix.ENOSPC, "space")
}

func TestTheKernelReadsFinishedEntriesItselfWhereItMay(t *testing.T) {
	m := mount(t, writeModel(t, rawAndZstd(weights)))
	held := m.open("zstd.bin")
	check(t, readAround(held.Name(), weights, 0))
	held.Close()
	m.wantBytes("zstd.bin", weights)
	if report := m.status(); (report.PassthroughOpens == 3) == (report.BytesServed > 0) {
		t.Errorf("%d opens passed through, and the server gave %d bytes", report.PassthroughOpens, report.BytesServed)
	}
}

func TestAWalkDecodesAheadAndOneTensorDoesNot(t *testing.T) {
	blobs := map[string]fixture.Blob{}
	for _, name := range []string{"a", "b", "c", "d"} {
		blobs[name] = fixture.Blob{Data: weights, Zstd: true}
	}
	m := mount(t, writeModel(t, fixture.ZT(blobs)))
	for range 3 {
		m.wantBytes("a.bin", weights)
	}
	if misses := m.status().Cache.Misses; misses != 1 {
		t.Errorf("one tensor decoded %d", misses)
	}
	m.wantBytes("b.bin", weights)
	await(t, func() bool { return m.status().Cache.Misses == 4 })
	m.wantBytes("d.bin", weights)
	if misses := m.status().Cache.Misses; misses != 4 {
		t.Errorf("four tensors decoded %d", misses)
	}
}

func TestAnUnusableCacheIsReportedAtMount(t *testing.T) {
	source := writeModel(t, rawAndZstd(weights))
	m := mounted{t, mountpoint(t)}
	wantFailure(t, run(t, binary, "mount", "--cache-dir", source, source, m.root), 0, "--cache-dir")
	m.wantBytes("raw.bin", weights)
}

func TestAWaitingReaderCanBeStopped(t *testing.T) {
	cache := t.TempDir()
	m := mount(t, writeModel(t, fixture.ZT(map[string]fixture.Blob{
		"a": {Data: []byte("a"), Zstd: true}, "b": {Data: weights, Zstd: true},
	})), "--cache-dir", cache)
	m.read("a.bin")
	resume := stallCache(t, cache)

	stopped := exec.Command("cat", m.path("b.bin"))
	signalled := exec.Command("cat", m.path("b.bin"))
	check(t, errors.Join(stopped.Start(), signalled.Start()))
	await(t, func() bool { return succeed(t, "find", cache, "-name", "*.part") != "" })
	check(t, errors.Join(signalled.Process.Signal(unix.SIGWINCH), stopped.Process.Signal(unix.SIGINT)))
	if stopped.Wait() == nil {
		t.Error("the reader was not stopped")
	}
	resume()
	check(t, signalled.Wait())
	m.wantBytes("b.bin", weights)
}
