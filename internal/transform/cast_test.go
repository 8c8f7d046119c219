package transform_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/test/fixture"
	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
	"tensorfs/internal/transform"
)

func mustCast(t *testing.T, m *model.Model, dtype tensor.DType) *model.Model {
	t.Helper()
	cast, err := transform.Cast(dtype)(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return cast
}

func bytesOf(t *testing.T, m *model.Model, a *array.Array) []byte {
	t.Helper()
	data, err := m.Store().ReadAll(t.Context(), a, 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// floatPatterns are those that testdata/generate/casts.py describes.
func floatPatterns(width int64, tails []uint64) (data []byte) {
	for i := 0; i < 3*256 && len(tails) == 0; i++ {
		data = append(data, byte(i))
	}
	for _, tail := range tails {
		for top := range uint64(1 << 16) {
			data = binary.LittleEndian.AppendUint64(data, top<<(8*width-16)|tail)[:int64(len(data))+width]
		}
	}
	return data
}

func TestCastEqualsAstypeBitForBit(t *testing.T) {
	var answers struct {
		Types map[tensor.DType]struct {
			Tails  []uint64
			SHA256 map[tensor.DType]string
		}
	}
	text, _ := os.ReadFile(fixture.Path("numeric/casts.json"))
	if err := json.Unmarshal(text, &answers); err != nil || len(answers.Types) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	for from, answer := range answers.Types {
		block, _ := from.Block()
		data := floatPatterns(block.Bytes, answer.Tails)
		m := MustOpen(t, Files{
			sidecar.MetadataName: []byte("{}"), "w.bin": data,
			"w.json": fmt.Appendf(nil, `{"dtype": %q, "shape": [%d]}`, from,
				int64(len(data))/block.Bytes*block.Elements),
		}.Write(t))
		for to, want := range answer.SHA256 {
			w := &mustCast(t, m, to).Header().Tensors[0]
			if got := fixture.SHA256(bytesOf(t, m, values.Of(w))); got != want || w.DType != to {
				t.Errorf("%s to %s gives other bits, of %s", from, to, w.DType)
			}
		}
	}
}

func TestCastKeepsTiesSparsityAndWhatIsNoFloat(t *testing.T) {
	seen := map[string]int{}
	for _, c := range fixture.Cases(t) {
		if !strings.Contains(c.Source, "/testdata/torch/") && !strings.Contains(c.Source, "/testdata/sparse/") {
			continue
		}
		before := MustOpen(t, c.Source)
		after := mustCast(t, before, tensor.BFloat16)
		old, cast := before.Header().Tensors, after.Header().Tensors
		oldTies, ties := model.FindTies(old), model.FindTies(cast)
		for i := range old {
			was, is := &old[i], &cast[i]
			switch {
			case values.Check(was) != nil:
			case !values.IsFloat(was.DType) || was.DType == tensor.BFloat16:
				seen["kept"]++
				if is.DType != was.DType || is.Parts[0].Computed != nil {
					t.Errorf("%s: %s of %s has changed", c.Source, was.Name, was.DType)
				}
			case values.IsSparse(was):
				seen["sparse"]++
				for j := range was.Parts {
					want := array.Of(&was.Parts[j])
					if values.IsFloat(want.DType) {
						want = array.Round(want, tensor.BFloat16)
					}
					if is.Parts[j].Name != was.Parts[j].Name ||
						!bytes.Equal(bytesOf(t, after, array.Of(&is.Parts[j])), bytesOf(t, before, want)) {
						t.Errorf("%s: part %d of %s is wrong", c.Source, j, was.Name)
					}
				}
				if err := values.Check(is); err != nil || is.Layout != was.Layout || is.DType != tensor.BFloat16 {
					t.Errorf("%s: %s is %s %s; %v", c.Source, is.Name, is.Layout, is.DType, err)
				}
			case was.Layout == tensor.Dense && was.Size() > 0:
				first, tied := oldTies.TiedTo(i)
				if !slices.Equal(old[first].Shape, was.Shape) || old[first].DType != was.DType {
					continue
				}
				if tied {
					seen["tied"]++
				}
				if owner, _ := ties.TiedTo(i); owner != first {
					t.Errorf("%s: %s is tied to %s, and was to %s",
						c.Source, is.Name, cast[owner].Name, old[first].Name)
				}
			}
		}
	}
	if len(seen) != 3 {
		t.Errorf("met only %v", seen)
	}
}

func TestCastHasTheConfigSaySo(t *testing.T) {
	open := func(config string) *model.Model {
		return MustOpen(t, Files{"model.safetensors": ShardOf("a", "1"), "config.json": []byte(config)}.Write(t))
	}
	m := mustCast(t, open(`{"time_step_limit": [0.0, Infinity], "torch_dtype": "float32", "eps": 1e-05}`),
		tensor.Float16)
	file, _ := m.SideFile("config.json")
	const want = `{"time_step_limit":[0.0,Infinity],"torch_dtype":"float16","eps":1e-05}`
	if got := strings.Join(strings.Fields(string(bytesOf(t, m, array.Of(file.Part())))), ""); got != want {
		t.Errorf("got %s", got)
	}
	if _, err := transform.Cast(tensor.Float16)(t.Context(), open(`{"a":`)); err == nil ||
		!strings.Contains(err.Error(), "config.json") {
		t.Errorf("a config that is cut short gives %v", err)
	}
}
