package safetensors

import (
	"encoding/json"
	"runtime"
	"testing"
	"time"

	"tensorfs/internal/test/fixture"
)

// BenchmarkParse compares Parse with decoding the same header into structs.
func BenchmarkParse(b *testing.B) {
	const count = 100_000
	header, size := experts(count)
	file := fixture.File("m", encode(header, string(make([]byte, size))))

	var structs map[string]struct {
		DType   string
		Shape   []int64
		Offsets [2]int64 `json:"data_offsets"`
	}
	start := time.Now()
	if err := json.Unmarshal([]byte(header), &structs); err != nil {
		b.Fatal(err)
	}
	baseline := time.Since(start)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for b.Loop() {
		if _, err := Parse(file); err != nil {
			b.Fatal(err)
		}
	}
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N)/count, "B/tensor")
	b.ReportMetric(baseline.Seconds()*float64(b.N)/b.Elapsed().Seconds(), "x-encoding/json")
}
