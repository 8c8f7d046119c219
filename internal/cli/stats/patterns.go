package stats

import (
	"encoding/binary"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
)

// A tally counts bit patterns. How often each occurs gives every statistic of
// an 8- or 16-bit tensor in one pass, with no conversion of its elements.
type tally struct {
	counts [1 << 16]int64
	buffer [4 * chunkSize]byte
}

var tallies = sync.Pool{New: func() any { return new(tally) }}

// hasFewPatterns reports whether the tensor has more elements than its type has values.
func (s *scan) hasFewPatterns() bool {
	block, _ := s.tensor.DType.Block()
	return s.tensor.Layout == tensor.Dense && block.Elements == 1 && block.Bytes <= 2 && s.count > 1<<(8*block.Bytes)
}

func (s *scan) byPatterns() error {
	part := &s.tensor.Parts[0]
	r, err := s.store.Open(part)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	block, _ := part.DType.Block()
	meanings := meaningsOf(part.DType, int(block.Bytes))
	counts := make([]int64, len(meanings))
	var mu sync.Mutex
	suspect := s.count // the start of the first stripe with a NaN or Inf
	_, err = stripes(s, 1, func(_ *struct{}, first, end int64) error {
		t := tallies.Get().(*tally)
		defer tallies.Put(t)
		clear(t.counts[:len(counts)])
		for at, stop := first*block.Bytes, end*block.Bytes; at < stop; at += int64(len(t.buffer)) {
			chunk := t.buffer[:min(int64(len(t.buffer)), stop-at)]
			if n, err := r.ReadAt(chunk, at); n < len(chunk) {
				return content.Blame(part, err)
			}
			t.add(chunk, block.Bytes)
		}
		mu.Lock()
		defer mu.Unlock()
		for pattern, n := range t.counts[:len(counts)] {
			counts[pattern] += n
			if n > 0 && isNonFinite(meanings[pattern]) {
				suspect = min(suspect, first)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	seen, weights := []float64{}, counts[:0]
	for pattern, n := range counts {
		if n > 0 {
			seen, weights = append(seen, meanings[pattern]), append(weights, n)
		}
	}
	whole := survey(seen, weights, 0)
	whole.fill(s.row, whole.frame().measure(seen, weights))
	if values.IsInteger(s.tensor) {
		s.row.Min, s.row.Max = int64(whole.min), int64(whole.max)
	}
	return s.locate(suspect)
}

func (t *tally) add(data []byte, width int64) {
	counts := &t.counts
	if width == 1 {
		for _, b := range data {
			counts[b]++
		}
		return
	}
	for ; len(data) >= 8; data = data[8:] {
		four := binary.LittleEndian.Uint64(data)
		counts[uint16(four)]++
		counts[uint16(four>>16)]++
		counts[uint16(four>>32)]++
		counts[four>>48]++
	}
	for ; len(data) >= 2; data = data[2:] {
		counts[binary.LittleEndian.Uint16(data)]++
	}
}

var knownMeanings sync.Map

// meaningsOf returns the value of each bit pattern of a type.
func meaningsOf(dtype tensor.DType, width int) []float64 {
	if known, ok := knownMeanings.Load(dtype); ok {
		return known.([]float64)
	}
	meanings := make([]float64, 1<<(8*width))
	var patterns []byte
	for i := range meanings {
		patterns = append(patterns, []byte{byte(i), byte(i >> 8)}[:width]...)
	}
	numeric.Float64(dtype)(meanings, patterns)
	knownMeanings.Store(dtype, meanings)
	return meanings
}

func isNonFinite(v float64) bool { return v*0 != 0 }

// locate records the first NaN or Inf from that element on.
func (s *scan) locate(first int64) error {
	if first == s.count {
		return nil
	}
	r, err := values.OpenFloat64(s.store, s.tensor)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	for buffer := make([]float64, chunkSize); first < s.count; first += chunkSize {
		chunk := buffer[:min(chunkSize, s.count-first)]
		if err := r.Read(chunk, first); err != nil {
			return err
		}
		if i := slices.IndexFunc(chunk, isNonFinite); i >= 0 {
			s.row.FirstNonFinite = coordinates(s.tensor.Shape, first+int64(i))
			break
		}
	}
	return nil
}
