package names

// FirstSegments returns a name's first depth segments, split at . and /.
// It passes over a separator that starts the name, as in "/encoder/w".
func FirstSegments(name string, depth int) string {
	for i := 1; i < len(name); i++ {
		if name[i] == '.' || name[i] == '/' {
			depth--
			if depth == 0 {
				return name[:i]
			}
		}
	}
	return name
}
