package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/test/fixture"
)

// writeStep writes a model whose tensor "w" has these values, beside a finite "b".
func writeStep(t *testing.T, path string, w ...float32) {
	const layout = `{"b": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
		"w": {"dtype": "F32", "shape": [%d], "data_offsets": [4, %d]}}`
	header := fmt.Sprintf(layout, len(w), 4+4*len(w))
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	file, _ = binary.Append(file, binary.LittleEndian, append([]float32{1}, w...))
	writeFinished(t, path, file)
}

// writeFinished dates a file back, since --all waits for one that was just written.
func writeFinished(t *testing.T, path string, data []byte) {
	if err := os.Chtimes(fixture.Write(t, data, path), time.Time{}, time.Now().Add(-time.Hour)); err != nil {
		t.Fatal(err)
	}
}

func wantWords(t *testing.T, got, want string) {
	t.Helper()
	if got = strings.Join(strings.Fields(got), " "); !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestStatsAllFindsTheStepThatDiverged(t *testing.T) {
	inScratch(t)
	nan, inf := float32(math.NaN()), float32(math.Inf(-1))
	writeStep(t, "run/step-2/model.safetensors", 1, math.MaxFloat32, 3)
	table, _ := invoke(t, exit.OK, "stats --all run")
	wantWords(t, table, "step-2 0 0 - 1 model; no NaN or Inf")

	writeStep(t, "run/step-9/model.safetensors", 1, 2, inf)
	writeStep(t, "run/step-10/model.safetensors", nan, inf, nan)
	table, verdict := invoke(t, exit.Failed, "stats --all run")
	wantWords(t, table, "step-2 0 0 - step-9 0 1 w step-10 2 1 w 3 models; the first NaN or Inf is in step-9")
	wantWords(t, verdict, "in 2 models, first in step-9")
	invoke(t, exit.OK, "stats --all run b")
	invoke(t, exit.OK, "stats --all run --drop w")

	writeFinished(t, "run/step-5/model.safetensors", []byte("cut short"))
	document, verdict := invoke(t, exit.Source, "stats --all --json run")
	wantWords(t, document, `{ "models": [ { "path": "step-2", "nan": 0, "inf": 0, "tensors": [] }, `+
		`{ "path": "step-5", "error": "`)
	wantWords(t, document, `{ "path": "step-10", "nan": 2, "inf": 1, "tensors": [ "w" ] } ] }`)
	wantWords(t, verdict, "first in step-9; 1 model could not be read")
}

func TestStatsAllReadsEveryTensorToFindDamage(t *testing.T) {
	inScratch(t)
	damage := func(stored []byte, _, _ map[string]any) { stored[0]++ }
	blobs := map[string]fixture.Blob{"w": {Data: []byte("abc"), Digest: true, Edit: damage}}
	writeFinished(t, "run/a.zt", fixture.ZT(blobs))
	table, _ := invoke(t, exit.Source, "stats --all run")
	wantWords(t, table, `^ error: cannot read "w"`)
	wantWords(t, table, "no NaN or Inf in what could be read")
}

func TestStatsAllRefusals(t *testing.T) {
	inScratch(t)
	writeStep(t, "run/step-1/model.safetensors", 1)
	fixture.Write(t, nil, "empty/notes.txt")
	for line, status := range map[string]exit.Status{
		"models/m.safetensors": exit.Usage, "run models/": exit.Usage, "run --png a.png": exit.Usage,
		"run nothing": exit.Failed, "empty": exit.Source, "absent": exit.Source,
	} {
		if table, _ := invoke(t, status, "stats --all "+line); table != "" {
			t.Errorf("%s prints %s", line, table)
		}
	}
}
