package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
)

// TestKnownAnswers also mounts these models. This test checks that none is missing, and that each passes its digests.
func TestWhatTheReleaseWroteVerifies(t *testing.T) {
	const models = 33
	verified := 0
	for _, c := range fixture.Cases(t) {
		if !strings.HasPrefix(c.Name, "released/") {
			continue
		}
		verified++
		report := succeed(t, binary, "verify", c.Source)
		hasDigests := strings.HasPrefix(c.Name, "released/zt2") && !strings.HasSuffix(c.Name, "none") ||
			strings.HasSuffix(c.Name, "crc32c") || strings.HasSuffix(c.Name, "sha256")
		if hasDigests && !strings.Contains(report, ", 0 unchecked") {
			t.Errorf("%s: %s", c.Name, report)
		}
	}
	if verified != models {
		t.Errorf("verified %d models, want %d", verified, models)
	}
}

func TestAnOverlayForTheReleaseStillApplies(t *testing.T) {
	text, err := os.ReadFile(fixture.Path("released/overlay.json"))
	check(t, err)
	c := fixture.Case{Source: t.TempDir() + "/edited.safetensors"}
	check(t, json.Unmarshal(text, &c))
	succeed(t, binary, "convert", "--overlay", fixture.Path("released/overlay"),
		fixture.Path("released/whole.safetensors"), c.Source)
	checkCase(mount(t, c.Source), c)
}
