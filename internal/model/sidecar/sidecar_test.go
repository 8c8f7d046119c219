package sidecar_test

import (
	"errors"
	"math/big"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/test/fixture"
)

func read(t *testing.T, text string) (sidecar.Sidecar, error) {
	return sidecar.Read(fixture.Write(t, []byte(text), t.TempDir(), "w.json"))
}

func TestASidecarIsReadAsEditorsSaveIt(t *testing.T) {
	const text = "{\"name\": \"é\",\r\n\"dtype\": \"float32\", \"shape\": [2, 3], \"numel\": 6}\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		s, err := read(t, saved)
		if err != nil {
			t.Fatal(err)
		}
		isAsWritten := *s.Name == "é" && s.Type() == tensor.Float32 && reflect.DeepEqual(s.Shape, []int64{2, 3})
		if !isAsWritten || s.Layout != tensor.Dense {
			t.Errorf("%q gave %+v", saved, s)
		}
	}
}

func TestErrorsSayWhatToCorrect(t *testing.T) {
	for text, want := range map[string]string{
		`{"dtype": "uint8", "shape": "2"}`:   `"shape" cannot hold a JSON string`,
		`[]`:                                 `"the file" cannot hold a JSON array`,
		`{"dtype": "uint8",}`:                "not valid",
		`{"dtype": "uint8", "shape": []} {}`: "text follows",
		`{"dtype": "uint8"}`:                 `needs a "dtype" and a "shape"`,
		`{"dtype": "uint8", "shape": [], "parts": {}}`:   `its layout is "dense"`,
		`{"dtype": "uint8", "shape": [], "layout": "x"}`: `its layout is "x"`,
	} {
		if _, err := read(t, text); !errors.Is(err, tensor.ErrMalformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestOtherJSONIsNoSidecar(t *testing.T) {
	for text, want := range map[string]bool{
		`{"dtype": "float32", "shape": []}`:        true,
		`{"shape": [1], "parts": {}}`:              true,
		`{"dtype": "float32", "hidden_size": 768}`: false,
		`{"shape": [1]}`:                           false,
		`["dtype", "shape"]`:                       false,
		`{"dtype": "float32", "shape": [`:          false,
	} {
		if got := sidecar.IsText([]byte(text)); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestTheSizeFollowsTypeAndShapeBeforeNBytes(t *testing.T) {
	stale, unknown := new(int64(7)), tensor.Unknown("float3")
	if size, err := sidecar.SizeOf(tensor.Float32, tensor.Shape{2, 3}, stale); size != 24 || err != nil {
		t.Errorf("a known type has %d bytes: %v", size, err)
	}
	if size, err := sidecar.SizeOf(unknown, tensor.Shape{2, 3}, stale); size != 7 || err != nil {
		t.Errorf("an unknown type has %d bytes: %v", size, err)
	}
	if _, err := sidecar.SizeOf(unknown, tensor.Shape{2}, nil); !errors.Is(err, tensor.ErrUnsupported) {
		t.Errorf("an unknown type without nbytes gave %v", err)
	}
	if _, err := sidecar.SizeOf(tensor.Float32, tensor.Shape{1 << 62, 4}, stale); !errors.Is(err, tensor.ErrMalformed) {
		t.Errorf("a shape that overflows gave %v", err)
	}
}

func TestQ81OfAnotherBlockSizeStaysUnknown(t *testing.T) {
	for nbytes, wantsKnown := range map[string]bool{"36": true, "40": false} {
		s, err := read(t, `{"dtype": "q8_1", "shape": [32], "nbytes": `+nbytes+`}`)
		if err != nil {
			t.Fatal(err)
		}
		if _, isKnown := s.Type().Block(); isKnown != wantsKnown {
			t.Errorf("%s bytes: the type is known: %v", nbytes, isKnown)
		}
	}
}

func TestNumbersInMetadataKeepTheirKindAndDigits(t *testing.T) {
	got, err := sidecar.ParseMetadata([]byte(
		`{"u": 18446744073709551615, "i": -1, "f": 1.0, "nested": [{"e": 1e3}], "big": 18446744073709551616}`))
	want := map[string]any{
		"u": uint64(1<<64 - 1), "i": int64(-1), "f": 1.0, "nested": []any{map[string]any{"e": 1000.0}},
		"big": new(big.Int).Lsh(big.NewInt(1), 64),
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v: %v", got, err)
	}
}
