package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const wholeView = ".tensorfs/safetensors/model.safetensors"

func (m mounted) mapped(name string) []byte {
	file := m.open(name)
	info, err := file.Stat()
	check(m.t, err)
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	check(m.t, err)
	m.t.Cleanup(func() { check(m.t, unix.Munmap(data)) })
	return data
}

func TestAMappedViewHasTheRightBytesAndPullsInLittleElse(t *testing.T) {
	const size = 24 << 20
	tensors := vectors(3, size)
	source := writeModel(t, fixture.Safetensors(tensors))
	for _, flag := range []string{"--no-mmap=false", "--no-mmap"} {
		m := mount(t, source, flag)
		view := m.mapped(wholeView)
		data := view[len(view)-3*size:]
		for at := 0; at < size; at += size / 10 {
			if data[2*size+at] != tensors["w02"][at] {
				t.Fatalf("%s: byte %d is wrong", flag, at)
			}
		}
		rows := m.status().BytesServed
		if !bytes.Equal(data[:size], tensors["w00"]) {
			t.Errorf("%s: wrong bytes", flag)
		}
		if one := m.status().BytesServed - rows; rows > 4<<20 || one > size+2<<20 {
			t.Errorf("%s: ten rows took %d bytes, and one tensor %d", flag, rows, one)
		}
		for i, name := range slices.Sorted(maps.Keys(tensors)) {
			if !bytes.Equal(data[i*size:][:size], tensors[name]) {
				t.Errorf("%s: %s has wrong bytes", flag, name)
			}
		}
	}
}

func TestAServerEndsAmidMappedReaders(t *testing.T) {
	fixture.Large(t)
	source := writeModel(t, fixture.Safetensors(vectors(1, 128<<20)))
	for round := range 4 {
		m := mount(t, source, "--page-cache")
		pid := m.status().PID
		var readers []*exec.Cmd
		for skip := range 4 {
			readers = append(readers,
				exec.Command("dd", "bs=4k", fmt.Sprint("skip=", skip*1500), "of=/dev/null", "if="+m.path(wholeView)))
			check(t, readers[skip].Start())
		}
		time.Sleep(time.Duration(10*round) * time.Millisecond)
		check(t, unix.Kill(pid, unix.SIGTERM))
		for _, reader := range readers {
			_ = reader.Wait() // some fail, and none may hang
		}
		await(t, func() bool { return !isMounted(t, m.root) })
	}
}
