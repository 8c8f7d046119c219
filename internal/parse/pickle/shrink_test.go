package pickle_test

import (
	"strings"
	"testing"

	"tensorfs/internal/parse/pickle"
)

func shrinkAll(t *testing.T, text string, memory int64) (pickle.Value, error) {
	refs, err := pickle.ScanMemoRefs(strings.NewReader(text), int64(len(text)))
	if err != nil {
		t.Fatal(err)
	}
	return pickle.NewDecoder(strings.NewReader(text), int64(len(text)), pickle.Options{
		Memory: memory, MemoRefs: refs,
		Shrink: func(*pickle.Object) (pickle.Value, int64, error) { return "small", 16, nil },
	}).Decode()
}

func TestMemoRefsAreFoundAcrossBuffers(t *testing.T) {
	start := strings.Repeat("N\x94", 300) + "cm\nC\n)\x81\x94}b" // the object is number 300
	for before := 1<<20 - 6; before <= 1<<20; before++ {         // around the end of the first buffer
		text := start + strings.Repeat("2", (before-len(start))%2) + strings.Repeat("N0", (before-len(start))/2) +
			"j\x2c\x01\x00\x00."
		if v, err := shrinkAll(t, text, 1<<30); err != nil || pickle.Shrunk(v) != "small" {
			t.Errorf("at byte %d: got %v, %v", before, v, err)
		}
	}
}

func TestShrinkRefundsOnlyFreedMemory(t *testing.T) {
	many := func(state string) string {
		return "]\x94cm\nC\n\x94(" + strings.Repeat("h\x01)\x81"+state+"b", 1000) + "l."
	}
	lists := "(" + strings.Repeat("]", 100) + "e"
	if _, err := shrinkAll(t, many("]"+lists), 200<<10); err != nil {
		t.Error(err)
	}
	if _, err := shrinkAll(t, many("h\x00"+lists), 200<<10); err == nil {
		t.Error("values that a recalled list keeps were not counted")
	}
}
