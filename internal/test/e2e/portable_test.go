//go:build portable

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAPortableBuildSaysThatMountingNeedsLinux(t *testing.T) {
	source := writeModel(t, rawAndZstd(weights))
	dir := filepath.Join(t.TempDir(), "mnt")
	wantFailure(t, run(t, binary, "mount", source, dir), 4, "needs Linux", "convert")
	wantFailure(t, run(t, binary, "mount", "-f", "--all", filepath.Dir(source), dir), 4, "needs Linux")
	wantFailure(t, run(t, binary, "unmount", dir), 4, "needs Linux")
	if _, err := os.Stat(dir); err == nil {
		t.Error("the mount point was made")
	}
}
