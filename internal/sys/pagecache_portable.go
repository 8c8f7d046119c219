//go:build !linux || portable

package sys

import "os"

// AdviseRandom does nothing.
func AdviseRandom(*os.File) {}

// AdviseSequential does nothing.
func AdviseSequential(*os.File) {}

// IsCached cannot find out, and says no.
func IsCached(_ *os.File, _, _ int64) bool { return false }

// Prefetch does nothing, and leaves readahead to the system.
func Prefetch(_ *os.File, _, _ int64) {}

// Populate does nothing.
func Populate([]byte) {}

// UseHugePages does nothing.
func UseHugePages([]byte) {}
