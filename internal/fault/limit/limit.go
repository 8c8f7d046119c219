// Package limit holds the bounds on what a header may claim. Each lies well
// above what real models need; docs/formats.md lists them for users.
package limit

import (
	"fmt"
	"math"

	"tensorfs/internal/fault"
)

// A Limit is the largest amount of something that is accepted.
type Limit struct {
	Max  int64
	Unit string
}

// The limits that all formats share.
var (
	HeaderBytes = Limit{Max: 1 << 30, Unit: "bytes of header"}
	Tensors     = Limit{Max: 1 << 22, Unit: "tensors"}
	Rank        = Limit{Max: 64, Unit: "dimensions"}
	NameBytes   = Limit{Max: 1 << 16, Unit: "bytes in a name"}
	Nesting     = Limit{Max: 128, Unit: "levels of nesting"}
	ZstdWindow  = Limit{Max: 1 << 27, Unit: "bytes of zstd window"}
)

// Check returns an error that names the limit if claimed is past it.
func (l Limit) Check(claimed uint64) error {
	if claimed > uint64(l.Max) {
		return fault.Unsupported("%d %s, over the limit of %d", claimed, l.Unit, l.Max)
	}
	return nil
}

// Expansion returns the limit on the values or bytes that a command processes, given the stored size in bytes.
// It keeps a tiny file from causing endless work. No compression reaches it: only a sparse shape, an expanded view
// or a fill value does.
func Expansion(stored int64, unit string) Limit {
	const allowance, ratio = 1 << 32, 1 << 16
	return Limit{
		Max:  allowance + min(stored, math.MaxInt64/ratio/2)*ratio,
		Unit: fmt.Sprintf("%s made from %d stored bytes", unit, stored),
	}
}
