package tree_test

import (
	"fmt"
	"runtime"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/tree"
)

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func BenchmarkMillionTensors(b *testing.B) {
	tensors := make([]tensor.Tensor, 1_000_000)
	for i := range tensors {
		tensors[i] = dense(fmt.Sprintf("model.layers.%d.mlp.experts.%d.w%d.weight", i/3000, i/3%1000, i%3))
		tensors[i].Parts[0].Offset = int64(i) * 24
	}
	model := newModel(tensors...)
	for _, nest := range []bool{false, true} {
		b.Run(fmt.Sprint("nest=", nest), func(b *testing.B) {
			b.ReportAllocs()
			before := liveBytes()
			var files *tree.Tree
			for b.Loop() {
				files = tree.New(model, nest)
			}
			b.ReportMetric((liveBytes()-before)/float64(len(tensors)), "live-B/tensor")
			runtime.KeepAlive(files)
		})
	}
	b.Run("new and size the index", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			files := tree.New(model, false)
			b.SetBytes(files.Size(resolve(b, files, "__index__.json")))
		}
	})
}
