package archive_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/test/fixture"
)

var data = fixture.Random(1, 100_000)

func zipped(t *testing.T, method uint16) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	member, err := w.CreateHeader(&zip.FileHeader{Name: "a/b", Method: method})
	if err != nil {
		t.Fatal(err)
	}
	_, err = member.Write(data)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func only(t *testing.T, file []byte) *archive.Member {
	members, err := archive.Members(fixture.File("zip", file))
	if err != nil || len(members) != 1 {
		t.Fatal(members, err)
	}
	return members[0]
}

func TestRangesOfAMember(t *testing.T) {
	for _, method := range []uint16{zip.Store, zip.Deflate} {
		member, part := only(t, zipped(t, method)), tensor.Part{}
		if err := member.SetRange(&part, 40_000, 50_000); err != nil {
			t.Fatal(err)
		}
		got, err := fixture.Bytes(&part)
		if !bytes.Equal(got, data[40_000:90_000]) || (method == zip.Store) != (part.Steps == nil) {
			t.Errorf("method %d: wrong bytes or steps, or %v", method, err)
		}
		if err := member.SetRange(&part, 1, member.Size); !errors.Is(err, tensor.ErrMalformed) {
			t.Errorf("a range past the end gives %v", err)
		}
		reader, err := member.Open()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(reader); !bytes.Equal(got, data) {
			t.Errorf("method %d: Open gives wrong bytes, or %v", method, err)
		}
	}
}

func TestDamage(t *testing.T) {
	file := zipped(t, zip.Deflate)
	if _, err := archive.Members(fixture.File("zip", file[:len(file)-1])); !errors.Is(err, tensor.ErrTruncated) {
		t.Errorf("a cut archive gives %v", err)
	}
	file[90_000] ^= 1
	var part tensor.Part
	if err := only(t, file).SetRange(&part, 0, 10); err != nil {
		t.Fatal(err)
	}
	if _, err := fixture.Bytes(&part); !errors.Is(err, tensor.ErrCorrupt) {
		t.Errorf("a flipped bit gives %v", err)
	}
}
