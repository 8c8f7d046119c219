package readahead

import "testing"

var policy = Policy{MinRun: 50, Slack: 25, Factor: 4, MaxWindow: 1000}

func TestRunsSideBySideAreEachCoveredOnceAndInTime(t *testing.T) {
	w, ready := Window{Policy: policy}, map[int64]int64{0: 100, 10_000: 10_100}
	for at := int64(0); at < 5000; at += 100 {
		for base := range ready {
			if base+at+100 > ready[base] {
				t.Fatalf("the read at %d came before its bytes", base+at)
			}
			if from, to := w.Advance(base+at, base+at+100, base+5000); from < to {
				if from != ready[base] || to > base+5000 || to > base+at+100+min(4*(at+100), 1000) {
					t.Fatalf("after %d, with %d ready: %d to %d", base+at, ready[base], from, to)
				}
				ready[base] = to
			}
		}
	}
}

func TestScatteredSmallReadsStartNothing(t *testing.T) {
	w := Window{Policy: policy}
	for i := range int64(1000) {
		at := i * 7919 % 100_000
		if from, to := w.Advance(at, at+10, 100_010); from < to {
			t.Fatalf("read %d asks for %d to %d", i, from, to)
		}
	}
}
