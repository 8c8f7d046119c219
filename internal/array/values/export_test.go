package values

// The tests against known answers are in another package, since the loader that they need imports this one.
var (
	ReadScaled   = readScaled
	SparseWindow = sparseWindow
	TinySort     = tinySort
)
