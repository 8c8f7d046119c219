package daemon

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestLogIsPrivateBoundedAndKeepsTheNewest(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	sink, err := openLog()
	if err != nil {
		t.Fatal(err)
	}
	defer sink.file.Close()
	for i := range 3000 {
		fmt.Fprintf(sink, "entry %d \x1b %s\n", i, strings.Repeat("x", 1000))
	}
	data, _ := os.ReadFile(sink.file.Name())
	text := string(data)
	if len(text) > logLimit+logLineWidth || !strings.HasPrefix(text, "entry ") || strings.Contains(text, "\x1b") ||
		!strings.Contains(text, "entry 2600 ") || !strings.Contains(text, "entry 2999 ") {
		t.Errorf("%d bytes, from %.40q", len(text), text)
	}
	if info, _ := sink.file.Stat(); info.Mode() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
}
