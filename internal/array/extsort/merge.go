package extsort

// head is the next pair of a run.
type head struct {
	Pair
	run int
}

func (h head) before(other head) bool {
	return h.Key < other.Key || h.Key == other.Key && h.run < other.run
}

// merge gives yield the pairs of runs, none of them empty, in order. It reports whether it gave all.
func merge(runs []*Reader, yield func(Pair) bool) (bool, error) {
	heap := make([]head, len(runs))
	for i := len(runs) - 1; i >= 0; i-- {
		pair, ok := runs[i].Next()
		if !ok {
			return false, runs[i].Err()
		}
		siftDown(heap, i, head{pair, i})
	}
	for len(heap) > 0 {
		if !yield(heap[0].Pair) {
			return false, nil
		}
		run := heap[0].run
		if pair, ok := runs[run].Next(); ok {
			siftDown(heap, 0, head{pair, run})
		} else if err := runs[run].Err(); err != nil {
			return false, err
		} else {
			last := len(heap) - 1
			siftDown(heap[:max(last, 1)], 0, heap[last])
			heap = heap[:last]
		}
	}
	return true, nil
}

// siftDown puts h at position i of the heap, or as far below it as it belongs.
func siftDown(heap []head, i int, h head) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].before(heap[child]) {
			child++
		}
		if !heap[child].before(h) {
			break
		}
		heap[i] = heap[child]
	}
	heap[i] = h
}
