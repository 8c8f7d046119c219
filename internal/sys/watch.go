package sys

// Events counts what a [Watch] has seen happen to its file, through any of its names.
// The kernel merges repeated events, so only a count's growth means something.
type Events struct {
	// Writes counts writes and truncations. A store into a shared mapping is not reported.
	Writes int64
	// WriterCloses counts the closing of descriptors and mappings that could write.
	WriterCloses int64
	// MetadataChanges counts changes of names, links, mode, owner, times and extended attributes.
	MetadataChanges int64
	// Losses counts the times that events may have been missed.
	Losses int64
}
