package btree2

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/hdf5/internal/field"
)

// A tree of one-byte records and two-byte addresses: the header, the root and two leaves, 32 bytes apart.
const (
	header = "BTHD\x00\x05\x20\x00\x00\x00\x01\x00\x01\x00\x64\x28\x20\x00\x01\x00\x05\x00"
	root   = "BTIN\x00\x05c\x40\x00\x02\x60\x00\x02"
)

func sample(old, changed string) []byte {
	file := make([]byte, 128)
	for i, text := range []string{header, root, "BTLF\x00\x05ab", "BTLF\x00\x05de"} {
		block := []byte(strings.Replace(text, old, changed, 1))
		copy(file[32*i:], binary.LittleEndian.AppendUint32(block, field.Checksum(block)))
	}
	return file
}

func TestWalk(t *testing.T) {
	for want, file := range map[string][]byte{
		"abcde":            sample("", ""),
		"twice":            sample("\x60\x00", "\x20\x00"),
		"past its end":     sample("", "")[:100],
		"checksum":         slices.Replace(sample("", ""), 70, 71, 'x'),
		"at most":          sample("\x60\x00\x02", "\x60\x00\xff"),
		"header says 6":    sample("\x05\x00", "\x06\x00"),
		"not as a BTLF":    sample("\x05de", "\x06de"),
		"impossible depth": sample("\x20\x00\x00\x00\x01\x00\x01\x00", "\x00\x02\x00\x00\x01\x00\xff\xff"),
		"records of 0":     sample("\x01\x00\x01\x00", "\x00\x00\x01\x00"),
	} {
		var got string
		err := Walk(bytes.NewReader(file), int64(len(file)), 0, 2, 2, func(_ uint8, record []byte) error {
			got += string(record)
			return nil
		})
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
