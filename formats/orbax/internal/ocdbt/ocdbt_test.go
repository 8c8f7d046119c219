package ocdbt

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

type folder struct{ fixture.Folder }

func (d folder) OpenAll(names []string) (files []tensor.File, err error) {
	files = make([]tensor.File, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		files[i], err = d.Open(names[i])
	}
	return files, err
}

func (folder) About(name string, err error) error { return fmt.Errorf("%s: %w", name, err) }

// wrap adds the header and the CRC. body must start with the version and the compression method.
func wrap(magic, body string) []byte {
	data := append(binary.LittleEndian.AppendUint64([]byte(magic), uint64(len(body)+16)), body...)
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

func numbers(values ...int) string {
	var encoded []byte
	for _, value := range values {
		encoded = binary.AppendUvarint(encoded, uint64(value))
	}
	return string(encoded)
}

const uuid, raw = "0123456789abcdef", "\x00\x00"

// The data files are "n", which holds the root, and "d".
var tableOfD = numbers(1, 1, 0) + "d"

func open(t *testing.T, kind, height int, root string, d []byte) (*Store, error) {
	node := wrap(nodeMagic, root)
	manifest := raw + uuid + numbers(kind, 0, 0, 4, 0) + numbers(1, 1, 0) + "n" +
		numbers(1, 1, height, 0, 0, len(node), 0, 0, 0) + "12345678"
	return Open(t.Context(), folder{
		fixture.Folder{
			fixture.File(Manifest, wrap(manifestMagic, manifest)), fixture.File("n", node), fixture.File("d", d),
		},
	})
}

// leafOf has two keys of one byte: the first is inline, and the second is length bytes of "d".
func leafOf(keys string, length int) string {
	return raw + numbers(0) + tableOfD + numbers(2, 0, 1, 1) + keys + numbers(2, length, 0, 1, 0, 1) + "in"
}

func TestValuesAreFound(t *testing.T) {
	s, err := open(t, 0, 0, leafOf("ac", 3), []byte("xout"))
	if err != nil {
		t.Fatal(err)
	}
	a, b, c := s.Find("a"), s.Find("b"), s.Find("c")
	if string(a.Inline) != "in" || b.File != nil || c.File.Name() != "d" || c.Offset != 1 || c.Length != 3 {
		t.Errorf("got %+v, %+v and %+v", a, b, c)
	}
}

func TestFaultsAreNamed(t *testing.T) {
	child := wrap(nodeMagic, leafOf("ab", 1))
	twice := raw + numbers(1) + tableOfD + numbers(2, 0, 1, 1, 0, 0) + "ac" +
		numbers(0, 0, 0, 0, len(child), len(child), 0, 0, 0, 0, 0, 0)
	encoder, _ := zstd.NewWriter(nil)
	const rows = 1 << 21
	bomb := "\x00\x01" + string(encoder.EncodeAll([]byte(numbers(0, 0, rows)+strings.Repeat("\x00", 4*rows)), nil))
	for words, c := range map[string]struct {
		kind, height int
		root         string
	}{
		"numbered OCDBT manifest": {1, 0, leafOf("ab", 1)},
		"version 1 of OCDBT":      {0, 0, "\x01\x00"},
		"compression method 2":    {0, 0, "\x00\x02"},
		"its height is 0":         {0, 1, leafOf("ab", 1)},
		"out of order":            {0, 0, leafOf("ba", 1)},
		"d: truncated":            {0, 0, leafOf("ab", 1000)},
		"in the tree twice":       {0, 1, twice},
		"ends before its fields":  {0, 0, raw + numbers(0, 0, 1<<40)},
		"over the limit":          {0, 0, bomb},
	} {
		if _, err := open(t, c.kind, c.height, c.root, child); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

// FuzzBodies bypasses the CRC and the compression, which would reject most mutations.
func FuzzBodies(f *testing.F) {
	paths, _ := filepath.Glob(fixture.Path("orbax/*/d/*"))
	for _, path := range append(paths, fixture.Path("orbax/default/"+Manifest),
		fixture.Path("orbax/layouts2/"+Manifest)) {
		data, _ := os.ReadFile(path)
		for _, magic := range []string{manifestMagic, nodeMagic} {
			for _, rest := range strings.Split(string(data), magic)[1:] {
				length := binary.LittleEndian.Uint64([]byte(rest))
				if body, err := unwrap([]byte(magic + rest)[:length], magic, &budget{}); err == nil {
					f.Add(body.rest)
				}
			}
		}
	}
	f.Add([]byte(leafOf("ab", 1)[len(raw):]))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = (&fields{rest: body, budget: &budget{}}).manifest()
		if len(body) == 0 {
			return
		}
		s, err := open(t, 0, int(body[0]&0x7f), raw+string(body), []byte("data"))
		for i := 0; err == nil && i < len(s.leaves); i++ {
			if slices.ContainsFunc(s.leaves[i].keys, func(key string) bool { return s.Find(key).File == nil }) {
				t.Fatalf("a key of %q is not found", s.leaves[i].keys)
			}
		}
		_, _ = (&fields{rest: body, budget: &budget{}}).node(child{height: int(body[0]), prefix: "p"})
	})
}
