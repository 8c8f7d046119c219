package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func seeds(f *testing.F) [][]byte {
	f.Helper()
	paths, err := filepath.Glob("../../testdata/safetensors/*.safetensors")
	if err != nil || len(paths) == 0 {
		f.Fatalf("no fixtures: %v", err)
	}
	files := [][]byte{
		encode(object(bytesAt("a", 0, 2), bytesAt("b", 1, 3), bytesAt("c", 3, 4), bytesAt("d", 3, 4)), "0123"),
		encode(`{"__metadata__":12, "\n":{"shape":[ 1 ],"x":null,"dtype":"U\u0038","data_offsets":[0,1]}} `, "0"),
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		files = append(files, data)
	}
	return files
}

func FuzzParse(f *testing.F) {
	for _, data := range seeds(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := Parse(fixture.File("m", data))
		if err != nil {
			if !errors.Is(err, tensor.ErrMalformed) && !errors.Is(err, tensor.ErrTruncated) &&
				!errors.Is(err, tensor.ErrUnsupported) {
				t.Fatalf("an error of no kind: %v", err)
			}
			return
		}
		owners := map[int64][2]int64{}
		for _, each := range model.Tensors {
			part := each.Parts[0]
			if part.Err != nil {
				continue
			}
			got, err := fixture.Bytes(&part)
			size, known := each.DType.Size(each.Shape)
			if err != nil || int64(len(got)) != part.Size || known && size != part.Size {
				t.Fatalf("%+v gives %d bytes, error %v", each, len(got), err)
			}
			span := [2]int64{part.Offset, part.Offset + part.Length}
			for at := span[0]; at < span[1]; at++ {
				if owner, taken := owners[at]; taken && owner != span {
					t.Fatalf("both %v and %v are served", owner, span)
				}
				owners[at] = span
			}
		}
	})
}

// recordsByJSON reads a header with encoding/json alone.
func recordsByJSON(text []byte) (map[string]string, bool) {
	text = bytes.TrimRight(text, " \t\r\n\x00")
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, _ := decoder.Token(); first != json.Delim('{') || !json.Valid(text) {
		return nil, false
	}
	records := map[string]string{}
	for decoder.More() {
		name, _ := decoder.Token()
		var fields map[string]json.RawMessage
		_ = decoder.Decode(&fields) // a value that is no object leaves no fields
		if name == "__metadata__" {
			continue
		}
		var dtype *string
		var shape, offsets []int64
		err := errors.Join(json.Unmarshal(fields["dtype"], &dtype),
			json.Unmarshal(fields["shape"], &shape), json.Unmarshal(fields["data_offsets"], &offsets))
		numbers := string(fields["shape"]) + string(fields["data_offsets"])
		hasNegativeOrNull := bytes.ContainsAny([]byte(numbers), "-n")
		if err != nil || dtype == nil || len(offsets) != 2 || hasNegativeOrNull {
			return nil, false
		}
		records[fmt.Sprint(name)] = fmt.Sprint(*dtype, shape, offsets)
	}
	return records, true
}

// FuzzHeader checks that the scanner agrees with encoding/json, wherever the window's edges fall.
func FuzzHeader(f *testing.F) {
	for _, data := range seeds(f) {
		for _, window := range []uint8{0, 6, 255} {
			f.Add(data[lengthBytes:][:binary.LittleEndian.Uint64(data)], window)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, window uint8) {
		got := map[string]string{}
		source := io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))
		_, err := readHeader(source, int64(window)+1, func(e *tensorRecord) error {
			got[string(e.name)] = fmt.Sprint(string(e.dtype), e.shape, e.offsets)
			return nil
		})
		want, valid := recordsByJSON(text)
		// encoding/json has none of our limits, and replaces what is not Unicode.
		lossy := !utf8.Valid(text) || bytes.Contains(bytes.ToLower(text), []byte(`\ud`))
		switch {
		case err == nil && !valid:
			t.Fatalf("accepted as %q", got)
		case lossy || errors.Is(err, tensor.ErrUnsupported):
		case valid && (err != nil || !maps.Equal(got, want)):
			t.Fatalf("got %q, error %v, want %q", got, err, want)
		}
	})
}
