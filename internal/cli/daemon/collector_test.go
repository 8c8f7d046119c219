package daemon

import "testing"

func TestHeadroomIsFixedForSmallHeapsAndAShareOfLargeOnes(t *testing.T) {
	room := headroom{minBytes: 12 << 20, percent: 10}
	for live, want := range map[uint64]int{0: 300, 1 << 20: 300, 12 << 20: 100, 48 << 20: 25, 1 << 30: 10} {
		if got := room.gcPercent(live); got != want {
			t.Errorf("with %d bytes live, GOGC is %d, want %d", live, got, want)
		}
	}
}
