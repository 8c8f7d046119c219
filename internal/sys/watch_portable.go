//go:build !linux || portable

package sys

import (
	"errors"
	"os"
)

// A Watch cannot be had.
type Watch struct{}

// NewWatch is not supported.
func NewWatch(*os.File) (*Watch, error) { return nil, errors.ErrUnsupported }

// Events returns none.
func (*Watch) Events() Events { return Events{} }

// Close does nothing.
func (*Watch) Close() {}

// EndWatches does nothing.
func EndWatches() {}
