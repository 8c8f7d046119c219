package torch_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"strings"
)

// These encode values as pickle's protocol 2 does.

func u32(n int) string         { return string(binary.LittleEndian.AppendUint32(nil, uint32(n))) }
func u64(n int64) string       { return string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }
func str(s string) string      { return "X" + u32(len(s)) + s }
func num(n int64) string       { return "\x8a\x08" + u64(n) }
func tuple(v ...string) string { return "(" + strings.Join(v, "") + "t" }
func list(v ...string) string  { return "](" + strings.Join(v, "") + "e" }
func dict(v ...string) string  { return "}(" + strings.Join(v, "") + "u" }
func put(i int) string         { return "r" + u32(i) }
func get(i int) string         { return "j" + u32(i) }

func global(module, name string) string { return "c" + module + "\n" + name + "\n" }

func call(module, name string, args ...string) string {
	return global(module, name) + tuple(args...) + "R"
}

func nums(numbers ...int64) string {
	var items []string
	for _, n := range numbers {
		items = append(items, num(n))
	}
	return tuple(items...)
}

func storage(class, key string, count int64, window ...string) string {
	return tuple(str("storage"), global("torch", class), str(key), str("cpu"), num(count), strings.Join(window, "")) +
		"Q"
}

func view(storage string, offset int64, shape, strides string, flags ...string) string {
	return call("torch._utils", "_rebuild_tensor_v2", storage, num(offset), shape, strides,
		"\x89", "}", strings.Join(flags, ""))
}

// Every file has the storage "0": the int16 values 1 to 4.
const stored = "\x01\x00\x02\x00\x03\x00\x04\x00"

var (
	shorts = storage("ShortStorage", "0", 4)
	vector = view(shorts, 0, nums(4), nums(1))
)

func zipped(root, byteOrder string) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	for name, data := range map[string]string{
		"data.pkl": "\x80\x02" + root + ".", "byteorder": byteOrder, "data/0": stored,
	} {
		member, _ := w.CreateHeader(&zip.FileHeader{Name: "top/" + name})
		_, _ = member.Write([]byte(data))
	}
	w.Close()
	return file.Bytes()
}

func saved(root string) []byte { return zipped(root, "little") }

func legacy(root, records string) []byte {
	const head = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}."
	return []byte(head + root + "." + list(str("0")) + "." + records)
}

// doubling is a list that holds leaf 2 to the power of levels times.
func doubling(leaf string, levels int) string {
	for i := range levels {
		leaf = list(leaf+put(i), get(i))
	}
	return leaf
}
