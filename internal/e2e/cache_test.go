package e2e

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fixture"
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
			object["shape"], component["uncompressed_length"] = []int{petabyte}, petabyte
		}},
	})))
	m.wantRefused("huge.bin", unix.ENOSPC, "space")
}
