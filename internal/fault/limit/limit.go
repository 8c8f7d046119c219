// Package limit holds the bounds on what a header may claim. Each lies well
// above what real models need; docs/formats.md lists them for users.
package limit

import (
	"fmt"
	"math"

	"tensorfs/internal/fault"
)

// A Limit is the most of something that is accepted.
type Limit struct {
	Max  int64
	Unit string
}

// The limits that all formats share.
var (
	HeaderBytes = Limit{1 << 30, "bytes of header"}
	Tensors     = Limit{1 << 22, "tensors"}
	Rank        = Limit{64, "dimensions"}
	NameBytes   = Limit{1 << 16, "bytes in a name"}
	Nesting     = Limit{128, "levels of nesting"}
	ZstdWindow  = Limit{1 << 27, "bytes of zstd window"}
)

// Check returns an error that names the limit if claimed is past it.
func (l Limit) Check(claimed uint64) error {
	if claimed > uint64(l.Max) {
		return fault.Unsupported("%d %s, over the limit of %d", claimed, l.Unit, l.Max)
	}
	return nil
}

// Expansion returns the most that a command goes through, value by value or byte by byte, for so many stored bytes.
// No compression reaches the ratio: only a sparse shape, an expanded view or a fill value does.
func Expansion(stored int64, unit string) Limit {
	const allowance, ratio = 1 << 32, 1 << 16
	return Limit{allowance + min(stored, math.MaxInt64/ratio/2)*ratio, fmt.Sprintf("%s made from %d stored bytes", unit, stored)}
}
