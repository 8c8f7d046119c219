package stats

import (
	"encoding/binary"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/scan"
)

// A tally counts bit patterns. How often each occurs gives every statistic of
// an 8- or 16-bit tensor in one pass, with no conversion of its elements.
type tally [1 << 16]int64

// The tallies in the pool are empty.
var tallies = sync.Pool{New: func() any { return new(tally) }}

// hasFewPatterns reports whether the tensor has more elements than its type has values.
func (u summary) hasFewPatterns() bool {
	block, _ := u.values.DType.Block()
	return block.Elements == 1 && block.Bytes <= 2 && u.values.Elements() > 1<<(8*block.Bytes)
}

// byPatterns computes the statistics from the count of each bit pattern.
func (u summary) byPatterns() error {
	in, err := u.Open(u.values)
	if err != nil {
		return err
	}
	defer in.Close()
	block, _ := u.values.DType.Block()
	decoded := decodeTable(u.values.DType, int(block.Bytes))
	counts := make([]int64, len(decoded))
	var mu sync.Mutex
	suspect := u.values.Size // the first byte of the first stripe with a NaN or Inf
	_, err = scan.Stripes(u.Scanner, in, u.size, func(chunks scan.Chunks[byte]) (none struct{}) {
		t := tallies.Get().(*tally)
		start := u.values.Size
		for first, chunk := range chunks {
			start = min(start, first)
			t.add(chunk[0], block.Bytes)
		}
		mu.Lock()
		defer mu.Unlock()
		hasNonFinite := t.drain(counts, decoded)
		if hasNonFinite {
			suspect = min(suspect, start)
		}
		tallies.Put(t)
		return none
	})
	if err != nil {
		return err
	}
	seen, weights := []float64{}, counts[:0]
	for pattern, n := range counts {
		if n > 0 {
			seen = append(seen, decoded[pattern])
			weights = append(weights, n)
		}
	}
	whole := survey(seen, weights, 0)
	whole.fill(u.row, whole.frame().measure(seen, weights))
	if u.isInteger() {
		u.row.Min, u.row.Max = int64(whole.min), int64(whole.max)
	}
	if suspect == u.values.Size {
		return nil
	}
	return u.search(suspect / block.Bytes)
}

func (counts *tally) add(data []byte, width int64) {
	if width == 1 {
		for _, b := range data {
			counts[b]++
		}
		return
	}
	for at := 0; at <= len(data)-8; at += 8 {
		four := binary.LittleEndian.Uint64(data[at : at+8])
		counts[uint16(four)]++
		counts[uint16(four>>16)]++
		counts[uint16(four>>32)]++
		counts[four>>48]++
	}
	for data = data[len(data)&^7:]; len(data) >= 2; data = data[2:] {
		counts[binary.LittleEndian.Uint16(data)]++
	}
}

// drain moves the counts into total, and reports whether any was of a NaN or Inf. Most counts are zero.
func (counts *tally) drain(total []int64, decoded []float64) (hasNonFinite bool) {
	for pattern, n := range counts[:len(total)] {
		if n > 0 {
			total[pattern] += n
			counts[pattern] = 0
			hasNonFinite = hasNonFinite || isNonFinite(decoded[pattern])
		}
	}
	return hasNonFinite
}

var decodeTables sync.Map

// decodeTable returns the value of each bit pattern of a type.
func decodeTable(dtype tensor.DType, width int) []float64 {
	if known, ok := decodeTables.Load(dtype); ok {
		return known.([]float64)
	}
	decoded := make([]float64, 1<<(8*width))
	var patterns []byte
	for i := range decoded {
		patterns = append(patterns, []byte{byte(i), byte(i >> 8)}[:width]...)
	}
	numeric.Float64(dtype)(decoded, patterns)
	decodeTables.Store(dtype, decoded)
	return decoded
}

// isNonFinite relies on NaN and Inf times 0 being NaN.
func isNonFinite(v float64) bool { return v*0 != 0 }

// search finds the first NaN or Inf from that element on.
func (u summary) search(first int64) error {
	in, err := u.Open(array.Cast(u.values, tensor.Float64))
	if err != nil {
		return err
	}
	defer in.Close()
	for buffer := make([]float64, 16<<10); first < u.values.Elements(); first += int64(len(buffer)) {
		chunk := buffer[:min(int64(len(buffer)), u.values.Elements()-first)]
		if err := array.Elements(u.Context(), in[0], chunk, first); err != nil {
			return err
		}
		if i := slices.IndexFunc(chunk, isNonFinite); i >= 0 {
			return u.locate(first + int64(i))
		}
	}
	return nil
}
