package sidecar

import (
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// noDataPhrases are part of the stored format. A sidecar keeps only the text of an error, and these
// are the words in which every release has written a [fault.ErrNoData].
var noDataPhrases = lazy.Regexp(`from the meta device|fake or meta tensor|dataspace is null`)

// Err returns the error that the sidecar records, with the reason code that it had when it was written.
func (s *Sidecar) Err() error {
	const format = "its sidecar has the error %q"
	switch {
	case s.Error == "":
		return nil
	case noDataPhrases().MatchString(s.Error):
		return fault.NoData(format, s.Error)
	}
	return fault.Unsupported(format, s.Error)
}
