package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
)

func TestALastLineCountsOnlyIfItsPathIsGone(t *testing.T) {
	const head, move = `{"schema":1}` + "\n", `{"paths":{"a.bin":{"removed":true}},"unless":"a.bin"}`
	for _, c := range []struct {
		text             string
		hasFile, removed bool
	}{
		{head + move + "\n", true, false},
		{head + move + "\n", false, true},
		{head + move + "\n{}\n", true, true},
		{head + move[:20], false, false},
		{"\ufeff" + strings.ReplaceAll(head, "\n", "\r\n\r\n") + move, false, true},
	} {
		dir := filepath.Dir(fixture.Write(t, []byte(c.text), t.TempDir(), Name))
		if c.hasFile {
			fixture.Write(t, nil, dir, "a.bin")
		}
		w, err := Lock(dir)
		if err != nil {
			t.Fatal(err)
		}
		// A writer goes on from there, and the file that it then makes changes nothing.
		moved := map[string]Record{"b.bin": {From: "c.bin"}}
		err = errors.Join(w.Start(Head{}), w.Commit(Change{Records: moved}), w.Close())
		fixture.Write(t, nil, dir, "a.bin")
		j, readErr := Read(dir)
		if err != nil || readErr != nil || j.At("a.bin").Removed != c.removed || j.At("b.bin").From != "c.bin" {
			t.Errorf("%+v: got %+v, %v, %v", c, j, err, readErr)
		}
	}
}

func TestADamagedJournalIsRefused(t *testing.T) {
	for want, text := range map[string]string{
		"schema is 3": `{"schema":3}`,
		"line 2":      "{\"schema\":1}\n{\n{}\n",
		"is no path":  "{\"schema\":1}\n" + `{"paths":{"../a":{"removed":true}}}`,
	} {
		dir := filepath.Dir(fixture.Write(t, []byte(text), t.TempDir(), Name))
		if _, err := Read(dir); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
