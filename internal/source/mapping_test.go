package source

import (
	"os"
	"testing"
	"unsafe"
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
	m := NewMapping(file, size)
	data := m.Slice(7, size-7)
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		t.Skip(err)
	}
	defer pagemap.Close()
	hasLastPage := func() bool {
		var entry [8]byte
		page := uintptr(unsafe.Pointer(&data[len(data)-1])) / uintptr(os.Getpagesize())
		if _, err := pagemap.ReadAt(entry[:], 8*int64(page)); err != nil {
			t.Fatal(err)
		}
		return entry[7]&0x80 != 0
	}
	before := hasLastPage()
	if Populate(data); before || !hasLastPage() {
		t.Errorf("the last page was there before: %v, and is now: %v", before, hasLastPage())
	}
	if err := file.Truncate(0); err != nil {
		t.Fatal(err)
	}
	if Populate(data); hasLastPage() {
		t.Error("a cut file has pages")
	}
	if err := m.Close(); err != nil {
		t.Fatal(err)
	}
	Populate(data)
}
