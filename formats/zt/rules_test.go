package zt_test

import (
	"bytes"
	"io"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func openPart(part *tensor.Part) (*io.SectionReader, error) {
	data, err := fixture.Bytes(part)
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), err
}

// checkRules wants the first tensor to violate a rule whose error contains violation, or no rule if that is empty.
func checkRules(t *testing.T, model *tensor.Model, violation string) {
	t.Helper()
	if err := model.Rules(&model.Tensors[0], openPart); violation != "" {
		checkError(t, err, tensor.ErrMalformed, violation)
	} else if err != nil {
		t.Error(err)
	}
}

func cooFile(shape []int, coords ...uint32) []byte {
	values := zeros("u8", "", len(coords)/len(shape))
	return withLayout("zt.sparse_coo/1", shape, nil, arrays{"coords": u32(coords...), "values": values})
}

func TestDataRules(t *testing.T) {
	vector := func(logical string, length int, data ...byte) []byte {
		return withLayout("dense", []int{length}, nil, arrays{"data": {"u8", logical, data}})
	}
	matrix := func(indptr, indices array) []byte {
		return withLayout("zt.sparse_csr/1", []int{2, 3}, nil, csr(indptr, indices))
	}
	// A 2 x 3 tensor of version 1.2, with two values.
	old := func(layout string, components m, data ...byte) []byte {
		return v12(data, m{
			"w": m{"shape": []int{2, 3}, "format": layout, "components": with(components, m{"values": blob("u8", 2)})},
		})
	}
	oldCSR := m{"indptr": blob("u8", 3), "indices": with(blob("i8", 2), m{"offset": 67})}
	for _, c := range []struct {
		violation string
		file      []byte
	}{
		{"", vector("bool", 2, 0, 1)},
		{"element 70000 is 2", vector("bool", 70001, append(make([]byte, 70000), 2)...)},
		{"", vector("f4_e2m1", 3, 0xff, 0x0f)},
		{"", vector("f4_e2m1", 4, 0xff, 0xff)},
		{"in byte 1 it is 1", vector("f4_e2m1", 3, 0xff, 0x1f)},
		{"", matrix(u32(0, 2, 3), u32(0, 2, 0))},
		{"", matrix(u32(0, 0, 0), u32())},
		{"starts at 1", matrix(u32(1, 2, 3), u32(0, 2, 0))},
		{"indptr[2] is 1 after 2", matrix(u32(0, 2, 1), u32(0, 2))},
		{"3, but indptr[2] is 2", matrix(u32(0, 2, 2), u32(0, 2, 0))},
		{"3, but indptr[1] is 4", matrix(u32(0, 4, 4), u32(0, 1, 2))},
		{"indices[2] is 3", matrix(u32(0, 2, 3), u32(0, 2, 3))},
		{"indices[1] is 2 after 2", matrix(u32(0, 2, 3), u32(2, 2, 0))},
		{"", cooFile([]int{2, 3}, 1, 0, 0, 0, 2, 1)},
		{"coords[1, 1] is 3", cooFile([]int{2, 3}, 1, 0, 0, 3)},
		{"values 0 and 2 have the same", cooFile([]int{2, 3}, 1, 0, 1, 2, 2, 2)},
		{"element 0 is 2", v0([]byte{2, 1}, recordV0(m{"dtype": "bool", "size": 2}))},
		{"", old("sparse_csr", oldCSR, 0, 2, 2, 2, 1)},
		{"indices[1] is -1", old("sparse_csr", oldCSR, 0, 2, 2, 2, 0xff)},
		{"", old("sparse_coo", m{"coords": blob("u8", 4)}, 1, 1, 2, 2)},
		{"coords[0, 1] is 2", old("sparse_coo", m{"coords": blob("u8", 4)}, 1, 2, 2, 2)},
		{`needs the part "coords"`, old("sparse_coo", m{}, 1, 2)},
	} {
		t.Run(c.violation, func(t *testing.T) { checkRules(t, mustParse(t, c.file), c.violation) })
	}
}

func TestRepeatAmongMoreCellsThanOnePassHolds(t *testing.T) {
	const count = 5_000_000
	coords := make([]uint32, count)
	checkRules(t, mustParse(t, cooFile([]int{count}, coords...)), "values 0 and 1 have")
	for i := range coords {
		coords[i] = uint32(count - 1 - i)
	}
	checkRules(t, mustParse(t, cooFile([]int{count}, coords...)), "")
	coords[count-1] = coords[7]
	checkRules(t, mustParse(t, cooFile([]int{count}, coords...)), "values 7 and 4999999 have")
}

func TestFixturesKeepTheRules(t *testing.T) {
	for _, data := range []map[string][]byte{fixtures(t, "zt1"), fixtures(t, "zt2")} {
		for path, data := range data {
			if bytes.Contains(data, []byte("\x66shards")) {
				continue
			}
			model := mustParse(t, data)
			for _, found := range model.Tensors {
				if err := model.Rules(&found, openPart); err != nil && found.Err() == nil {
					t.Errorf("%s: %q: %v", path, found.Name, err)
				}
			}
		}
	}
}
