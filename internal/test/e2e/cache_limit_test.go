package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/formats"
	"tensorfs/fs"
)

type cacheReport struct{ Entries, Limit int64 }

func wantCache(t *testing.T, want cacheReport, dir string, args ...string) {
	t.Helper()
	var got cacheReport
	report := succeed(t, binary, append([]string{"cache", "--json", "--cache-dir", dir}, args...)...)
	check(t, json.Unmarshal([]byte(report), &got))
	if got != want {
		t.Errorf("cache %q: got %+v, want %+v", args, got, want)
	}
}

func TestTheFolderRemembersItsLimit(t *testing.T) {
	source := writeModel(t, rawAndZstd(weights))
	cache := filepath.Join(t.TempDir(), "new")
	follower := mount(t, source, "--cache-dir", cache)
	small := mount(t, source, "--cache-dir", cache, "--cache-size", "1G")
	wantCache(t, cacheReport{0, 10 << 30}, cache)
	mount(t, source, "--cache-dir", cache, "--cache-size", "200G").wantBytes("zstd.bin", weights)
	mount(t, source, "--cache-dir", cache, "--cache-size", "0")
	wantCache(t, cacheReport{1, 200 << 30}, cache)
	if shared, own := follower.status().Cache.Limit, small.status().Cache.Limit; shared != 200<<30 || own != 1<<30 {
		t.Errorf("status shows limits of %d and %d", shared, own)
	}
	wantCache(t, cacheReport{0, 4096}, cache, "--cache-size", "4K")
	follower.wantBytes("zstd.bin", weights)
	wantCache(t, cacheReport{0, 4096}, cache)
}

func TestAModelInMemoryLeavesTheCacheAsItWas(t *testing.T) {
	stored, cache := rawAndZstd(weights), t.TempDir()
	mount(t, writeModel(t, stored), "--cache-dir", cache).wantBytes("zstd.bin", weights)
	for _, size := range []int64{0, 4096, 200 << 30} {
		m, err := formats.OpenBytes(stored, &formats.Options{CacheDir: cache, CacheSize: size})
		check(t, err)
		root := mountpoint(t)
		check(t, os.Mkdir(root, 0o755))
		server, err := fs.Mount(m, root, nil)
		check(t, err)
		succeed(t, "cmp", filepath.Join(root, "zstd.bin"), writeModel(t, weights))
		check(t, server.Unmount())
		check(t, m.Close())
		wantCache(t, cacheReport{1, 10 << 30}, cache)
	}
}
