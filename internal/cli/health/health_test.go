package health

import (
	"strings"
	"testing"

	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/mount/status"
)

func TestHealthShowsTheLastErrorsSafely(t *testing.T) {
	report := &status.Report{Errors: make([]status.Error, errorsShown+2), Notes: []string{"a rank\a"}}
	report.Errors[0].Error = "oldest"
	report.Errors[errorsShown+1].Error = "newest\x1b"
	got := describe(mounts.Health{Mountpoint: "/m\a", Source: "s\r", State: mounts.Live, Report: report})
	if strings.ContainsAny(got, "\x1b\a\r") || strings.Contains(got, "oldest") ||
		!strings.Contains(got, `newest\x1b`) || !strings.Contains(got, "2 earlier") ||
		!strings.Contains(got, `note    a rank\a`) {
		t.Errorf("got %q", got)
	}
}
