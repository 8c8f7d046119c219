package ranks

// runs are the ranges of indices that a rank holds along one axis, in the order of its local tensor.
type runs []run

type run struct{ start, length int64 }

func (r runs) length() (total int64) {
	for _, each := range r {
		total += each.length
	}
	return total
}

// chunk returns part i of whole, split as torch.chunk does: parts have equal size, so the last may be short or empty.
func chunk(whole run, parts, i int64) run {
	if whole.length == 0 {
		return whole
	}
	size := (whole.length-1)/parts + 1
	if i > (whole.length-1)/size {
		return run{}
	}
	return run{whole.start + i*size, min(size, whole.length-i*size)}
}

// shard returns the indices that one of the ranks keeps: its chunk of each stripe.
func (r runs) shard(stripes, ranks, rank int64) (kept runs) {
	all := run{0, r.length()}
	for stripe := range stripes {
		wanted := chunk(chunk(all, stripes, stripe), ranks, rank)
		var at int64
		for _, each := range r {
			if from, to := max(wanted.start, at), min(wanted.start+wanted.length, at+each.length); from < to {
				kept = append(kept, run{each.start + from - at, to - from})
			}
			at += each.length
		}
	}
	return kept
}
