package convert

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/overlay"
)

// writeLayers stores float32 layers of a bias, a weight of 2 MiB and a norm, in another order than by name.
func writeLayers(t *testing.T, path string, padding int, layers ...int) {
	header, data := map[string]any{}, []byte{}
	for _, layer := range layers {
		for i, size := range []int{3072, 2 << 20, 1792} {
			name := fmt.Sprint(layer, []string{".z", ".weight", ".norm"}[i])
			header[name] = map[string]any{"dtype": "F32", "shape": []int{size / 4},
				"data_offsets": []int{len(data), len(data) + size}}
			data = append(data, fixture.Random(byte(3*layer+i), size)...)
		}
	}
	text := must(json.Marshal(header))
	text = append(text, strings.Repeat(" ", -len(text)&7+padding)...)
	fixture.Write(t, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data), path)
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func withEdits(t *testing.T, source string, files map[string]string) *model.Model {
	dir := t.TempDir()
	origin := must(overlay.OriginOf(t.Context(), open(t, source)))
	for name, text := range files {
		text = strings.ReplaceAll(text, "FINGERPRINT", origin.Model)
		fixture.Write(t, []byte(text), dir, name)
	}
	m := must(must(overlay.Read(dir)).Apply(t.Context(), open(t, source)))
	t.Cleanup(func() { m.Close() })
	return m
}

func bytesOf(part tensor.Part) []byte {
	data := make([]byte, part.Length)
	must(part.File.ReadAt(data, part.Offset))
	return data
}

// planAsIfShared plans for a disk that shares blocks. On any other, the kernel then copies what it is handed.
func planAsIfShared(t *testing.T, m *model.Model, options Options) (carryOut func() error) {
	j := newJob(t.Context(), m, options)
	outputs := must(j.plan())
	if len(outputs[0].runs) == 0 {
		t.Fatal("the kernel would be handed nothing")
	}
	for _, r := range outputs[0].runs {
		j.canShare[r.file] = true
	}
	return func() error { return j.writeAll(outputs) }
}

func TestWeightsKeepTheirPlaceInABlock(t *testing.T) {
	for name, c := range map[string]struct {
		padding, mayMove int // each weight has a phase of its own, so the small tensors may not reach them all
		edits            map[string]string
	}{
		"bytes":               {0, 0, map[string]string{"3.weight.bin": string(make([]byte, 2<<20))}},
		"metadata":            {808, 0, map[string]string{"__metadata__.json": `{"note": "a longer header"}`}},
		"an unaligned source": {3, 0, map[string]string{"3.z.bin": string(make([]byte, 3072))}},
		"a tensor that grew": {0, 1,
			map[string]string{"6.z.bin": string(make([]byte, 3328)), "6.z.json": `{"shape": [832]}`}},
		"an added byte": {0, 0, map[string]string{"5.bin": "x", "5.json": `{"dtype": "uint8", "shape": [1]}`}},
		"a removal": {0, 1, map[string]string{".tensorfs-journal": `{"schema": 2, "model": "FINGERPRINT"}` +
			"\n" + `{"paths": {"6.norm.bin": {"removed": true}}}`}},
	} {
		t.Run(name, func(t *testing.T) {
			source, out := filepath.Join(t.TempDir(), "in.safetensors"), filepath.Join(t.TempDir(), "out.safetensors")
			writeLayers(t, source, c.padding, upTo(12)...)
			edited, before := withEdits(t, source, c.edits), open(t, source)
			must(0, planAsIfShared(t, edited, Options{Out: out, HasOverlay: true})())
			moved := 0
			for i, written := range open(t, out).Header().Tensors {
				part := written.Parts[0]
				want := edited.Header().Tensors[i]
				if want.Name != written.Name ||
					!bytes.Equal(bytesOf(part), bytesOf(want.Parts[0])) {
					t.Errorf("%s is wrong", want.Name)
				}
				if c.padding%8 == 0 && written.DType == tensor.Float32 && part.Offset%4 != 0 {
					t.Errorf("%s is not aligned", written.Name)
				}
				was, _ := before.Find(written.Name)
				if part.Size == 2<<20 &&
					(part.Offset-was.Parts[0].Offset)%4096 != 0 {
					moved++
				}
			}
			if moved > c.mayMove {
				t.Errorf("%d of 12 weights have moved", moved)
			}
		})
	}
}

func TestAnUnalignedSourceIsAlignedWithoutAnOverlay(t *testing.T) {
	source, out := filepath.Join(t.TempDir(), "in.safetensors"), filepath.Join(t.TempDir(), "out.safetensors")
	writeLayers(t, source, 3, upTo(6)...)
	must(Run(t.Context(), open(t, source), Options{Out: out}))
	if offset := open(t, out).Header().Tensors[0].Parts[0].Offset; offset%4 != 0 {
		t.Errorf("it is at %d", offset)
	}
}

func TestEditedShardsStayAndPartsWriteTheSame(t *testing.T) {
	source, whole, parts := t.TempDir(), t.TempDir(), t.TempDir()
	names := []string{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}
	writeLayers(t, source+"/"+names[0], 0, 0, 1, 2, 3, 4)
	writeLayers(t, source+"/"+names[1], 80, 5, 6, 7, 8, 9)
	edited := withEdits(t, source, map[string]string{"3.weight.bin": string(make([]byte, 2<<20))})
	for _, part := range []Part{{}, {2, 2}, {1, 2}, {1, 2}} {
		out := map[bool]string{true: whole, false: parts}[part.Count == 0] + "/model.safetensors"
		must(Run(t.Context(), edited, Options{Out: out, MaxShardSize: 15 << 20, Part: part, HasOverlay: true}))
	}
	for _, name := range names {
		if !bytes.Equal(must(os.ReadFile(whole+"/"+name)), must(os.ReadFile(parts+"/"+name))) {
			t.Errorf("%s differs", name)
		}
	}
	before := open(t, source)
	for _, written := range open(t, whole).Header().Tensors {
		was, _ := before.Find(written.Name)
		now, old := written.Parts[0], was.Parts[0]
		if now.File.Name() != old.File.Name() ||
			now.Size == 2<<20 && (now.Offset-old.Offset)%4096 != 0 {
			t.Errorf("%s has moved", written.Name)
		}
	}
}

func TestASourceThatChangesUnderTheKernelIsAnError(t *testing.T) {
	source := filepath.Join(t.TempDir(), "in.safetensors")
	writeLayers(t, source, 0, 1)
	m, options := open(t, source), Options{Out: filepath.Join(t.TempDir(), "out.safetensors")}
	carryOut := planAsIfShared(t, m, options)
	must(0, os.Truncate(source, 1<<20))
	err := carryOut()
	if _, missing := os.Stat(options.Out); !errors.Is(err, tensor.ErrChanged) || !isInSource(err) || missing == nil {
		t.Errorf("got %v", err)
	}
}
