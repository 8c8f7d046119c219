package e2e

import (
	"bytes"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const turnTensors, turnSize, turns = 50, 1 << 20, 4

// readInTurns reads the safetensors view round-robin: the first piece of each tensor, then the second of each, and so
// on.
// It returns how many bytes were decoded.
func readInTurns(t *testing.T, flags ...string) int64 {
	blobs, data := map[string]fixture.Blob{}, bytes.Repeat(weights[:100_003], 12)
	for i := range turnTensors {
		blobs[fmt.Sprintf("w%02d", i)] = fixture.Blob{Data: data[i:][:turnSize], Zstd: true}
	}
	m := mount(t, writeModel(t, fixture.ZT(blobs)), flags...)
	file := m.open(".tensorfs/safetensors/model.safetensors")
	got := make([]byte, turnSize/turns)
	defer file.Close()
	info, err := file.Stat()
	check(t, err)
	for turn := range turns {
		for i := range turnTensors {
			_, err := file.ReadAt(got, info.Size()-int64((turnTensors-i)*turnSize-turn*len(got)))
			check(t, err)
			if !bytes.Equal(got, data[i+turn*len(got):][:len(got)]) {
				t.Fatalf("wrong bytes in tensor %d", i)
			}
		}
	}
	return m.status().Cache.BytesWritten
}

func TestTensorsReadInTurnsAreNotDecodedForEachRead(t *testing.T) {
	// A stall of the machine may cause a second decode, but no more.
	if written := readInTurns(t, "--cache-size", "0"); written > 2*turnTensors*turnSize {
		t.Errorf("wrote %d MiB for %d", written>>20, turnTensors*turnSize>>20)
	}
}

func TestHalfReadTensorsAreEvictedOnAFullDisk(t *testing.T) {
	disk := t.TempDir()
	need(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=16m") == nil, "the right to mount a tmpfs")
	t.Cleanup(func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	readInTurns(t, "--cache-dir", disk)
}
