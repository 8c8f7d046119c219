package pickle_test

import (
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"math/big"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/pickle"
	"tensorfs/internal/test/fixture"
)

func decode(data string) (pickle.Value, error) {
	return pickle.NewDecoder(strings.NewReader(data), int64(len(data)), pickle.Options{Memory: 64 << 20}).Decode()
}

func TestValues(t *testing.T) {
	one, two := int64(1), int64(2)
	for data, want := range map[string]pickle.Value{
		"\x80\x02N.":               nil,
		"(lp0\nI1\naF1.5\na0g0\n.": &pickle.List{Items: []any{one, 1.5}},
		"(I1\nia\nB\n.": &pickle.Object{
			Class: &pickle.Global{Name: "a.B"}, Args: []any{one},
		},
		`S'\xff\n\\\''` + "\n.": &pickle.String{
			Value: "\xff\n\\'", Offset: 2, Length: 10, Kind: pickle.Python2, Escaped: true,
		},
		"V\xe9\\u6a21\\U0001f600\n.": &pickle.String{Value: "é模😀", Offset: 1, Length: 17, Escaped: true},
		"S'" + strings.Repeat("x", 1<<18) + "'\n.": &pickle.String{
			Offset: 2, Length: 1 << 18, Kind: pickle.Python2, Escaped: true,
		},
		"I01\n.":             true,
		"L-12L\n.":           int64(-12),
		"J\xfe\xff\xff\xff.": int64(-2),
		"\x8a\x02\x00\xff.":  int64(-256),
		"\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00\x01.": new(big.Int).Lsh(big.NewInt(1), 64),
		"G\x3f\xf8\x00\x00\x00\x00\x00\x00.":            1.5,
		"C\x02ab.": &pickle.String{
			Value: "ab", Offset: 2, Length: 2, Kind: pickle.Bytes,
		},
		"K\x01K\x02\x86.":            &pickle.Tuple{Items: []any{one, two}},
		"]q\x010h\x01K\x01a(K\x02e.": &pickle.List{Items: []any{one, two}},
		"}(K\x01K\x02u.":             &pickle.Dict{Pairs: []any{one, two}},
		"\x8c\x01a\x8c\x01B\x93K\x01\x85RK\x02b.": &pickle.Object{
			Class: &pickle.Global{Name: "a.B"}, Args: []any{one}, State: two,
		},
	} {
		if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %#v, %v; want %#v", data, got, err, want)
		}
	}
}

func TestLongStringsAreLocatedAndNotKept(t *testing.T) {
	data := "B\x00\x00\x02\x00" + strings.Repeat("x", 1<<17) + "K\x07\x86."
	want := &pickle.Tuple{Items: []any{&pickle.String{Offset: 5, Length: 1 << 17, Kind: pickle.Bytes}, int64(7)}}
	for _, source := range []io.Reader{strings.NewReader(data), io.MultiReader(strings.NewReader(data))} {
		decoder := pickle.NewDecoder(source, int64(len(data)), pickle.Options{Memory: 1 << 10})
		got, err := decoder.Decode()
		if err != nil || !reflect.DeepEqual(got, want) || decoder.Offset() != int64(len(data)) {
			t.Errorf("%T: got %#v at %d, %v", source, got, decoder.Offset(), err)
		}
	}
}

func TestBadInput(t *testing.T) {
	for kind, cases := range map[error][]string{
		tensor.ErrTruncated: {"", "N", "J\x01", "cos\nsys", "\x8e\xff\xff\xff\xff\xff\xff\xff\xff.",
			"X\xff\xff\xff\x7fabc."},
		tensor.ErrMalformed: {
			".", "\xff", "Nt.", "N(\x85.", "h\x05.", "Nq\x05h\x04.", "Nr\xff\xff\xff\xff.",
			")Na.", "}(Nu.", "NNR.", "NNb.", "(o.", "Ix\n.",
			"Fx\n.", "Npx\n.", "Sab\n.", "S'\n.", "S'a\\'\n.", "V\\u12\n.", "V\\q\n.",
			"c" + strings.Repeat("a", 1<<20),
		},
		tensor.ErrUnsupported: {
			"\x80\x06N.", "Pid\n.", "\x97.", "\x8b\xff\xff\xff\x7f",
			strings.Repeat("(", 1<<20), strings.Repeat("N", 1<<22), "N" + strings.Repeat("\x85", 1<<22),
		},
	} {
		for _, data := range cases {
			if _, err := decode(data); !errors.Is(err, kind) {
				t.Errorf("%.20q: got %v, want %v", data, err, kind)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		if filepath.Ext(c.Source) != ".pt" {
			continue
		}
		archive, err := zip.OpenReader(c.Source)
		if err != nil {
			continue // the legacy format
		}
		names, _ := fs.Glob(archive, "*/data.pkl")
		for _, name := range names {
			data, err := fs.ReadFile(archive, name)
			if err == nil || errors.Is(err, zip.ErrChecksum) {
				f.Add(string(data))
			}
		}
		archive.Close()
	}
	f.Fuzz(func(t *testing.T, data string) {
		_, err := decode(data)
		if err != nil && !errors.Is(err, tensor.ErrMalformed) && !errors.Is(err, tensor.ErrTruncated) &&
			!errors.Is(err, tensor.ErrUnsupported) {
			t.Errorf("an error of no kind: %v", err)
		}
	})
}
