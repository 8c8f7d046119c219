package e2e

import "testing"

// This is the recipe of docs/containers.md for a machine without the fuse3 package.
func TestAnOrdinaryUserMountsInAUserNamespace(t *testing.T) {
	hideHelpers := `for name in fusermount3 fusermount; do
		helper=$(command -v $name) || continue
		mount --bind /dev/null "$helper"
	done`
	need(t, asOrdinaryUser(t, "", "unshare -Urm true").status == 0, "user namespaces")
	recipe := `unshare -Urm sh -ec '"$0" mount a,b.zt m; cat m/raw.bin m/zstd.bin; "$0" unmount m' "$0"; test ! -e m`
	if r := asOrdinaryUser(t, hideHelpers, recipe); r.status != 0 || r.stdout != "hellohello" {
		t.Errorf("%+v", r)
	}
}
