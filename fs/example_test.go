package fs_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	"tensorfs/formats"
	"tensorfs/fs"
)

func ExampleMount() {
	m, err := formats.Open("../testdata/written/written-safetensors.safetensors", nil)
	if err != nil {
		log.Panic(err)
	}
	defer m.Close()
	dir, err := os.MkdirTemp("", "model")
	if err != nil {
		log.Panic(err)
	}
	defer os.Remove(dir)
	server, err := fs.Mount(m, dir, nil)
	if err != nil {
		log.Panic(err)
	}
	// Another process reads: one that reads its own mount can deadlock.
	text, err := exec.Command("od", "-An", "-tf4", dir+"/weight.bin").Output()
	fmt.Println(strings.Fields(string(text)), err, server.Unmount())
}

// An example cannot skip, so a test runs this one where there is FUSE.
func TestMountExample(t *testing.T) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("needs FUSE: ", err)
	}
	device.Close()
	out, err := os.Create(t.TempDir() + "/out")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out
	ExampleMount()
	if got, _ := os.ReadFile(out.Name()); string(got) != "[1 -2 0.5 4] <nil> <nil>\n" {
		t.Errorf("it printed %q", got)
	}
}
