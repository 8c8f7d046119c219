//go:build linux && !portable

package sys

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestPopulateEntersPagesAndSurvivesTheirLoss(t *testing.T) {
	const size = 5 << 20
	file, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	data := mapped[7:]
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		t.Skip(err)
	}
	defer pagemap.Close()
	hasLastPage := func() bool {
		var pageInfo [8]byte
		page := uintptr(unsafe.Pointer(&data[len(data)-1])) / uintptr(os.Getpagesize())
		if _, err := pagemap.ReadAt(pageInfo[:], 8*int64(page)); err != nil {
			t.Fatal(err)
		}
		return pageInfo[7]&0x80 != 0
	}
	before := hasLastPage()
	Populate(data)
	if before || !hasLastPage() {
		t.Errorf("the last page was there before: %v, and is now: %v", before, hasLastPage())
	}
	if err := file.Truncate(0); err != nil {
		t.Fatal(err)
	}
	Populate(data)
	if hasLastPage() {
		t.Error("a cut file has pages")
	}
	if err := unix.Munmap(mapped); err != nil {
		t.Fatal(err)
	}
	Populate(data)
}
