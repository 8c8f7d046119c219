package serve

import (
	"cmp"
	"context"
	"io/fs"
	"iter"
	"path"
	"slices"
	"sort"
	"strings"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/vfs"
)

// A keyQuery selects keys as S3's listings do. A file's key is its path.
type keyQuery struct {
	prefix    string
	delimiter string // keys that have it after the prefix are given once, up to and including it
	after     string // only greater keys are given
}

// A foundKey is a file's key, or the common prefix of several.
type foundKey struct {
	key      string
	isPrefix bool
}

// keys yields the results of a query in order, and ends after an error.
func (c *listingCache) keys(ctx context.Context, q keyQuery) iter.Seq2[foundKey, error] {
	return func(yield func(foundKey, error) bool) {
		folder, _ := path.Split(q.prefix)
		if folder != "" && (!fs.ValidPath(strings.TrimSuffix(folder, "/")) || folder == "./") {
			return
		}
		walker := keyWalker{ctx: ctx, listings: c, query: q, yield: yield}
		walker.walk(folder)
	}
}

type keyWalker struct {
	ctx      context.Context
	listings *listingCache
	query    keyQuery
	yield    func(foundKey, error) bool
}

// walk visits a folder, which is "" or ends in a slash. It reports whether to go on.
func (w *keyWalker) walk(folder string) bool {
	names, err := w.listings.names(w.ctx, cmp.Or(strings.TrimSuffix(folder, "/"), "."))
	if _, isMissing := vfs.Errno(err); isMissing {
		return true
	} else if err != nil {
		w.yield(foundKey{}, err)
		return false
	}
	q := &w.query
	if folder+sidecar.ViewsFolder == q.prefix { // the views are listed only for who asks for them by name
		names = append(slices.Clone(names), sidecar.ViewsFolder+"/")
		slices.Sort(names)
	}
	first := sort.Search(len(names), func(i int) bool { return folder+names[i] >= max(q.prefix, q.after) })
	// The entry before that one may be the folder in which the last page ended.
	for _, name := range names[max(first-1, 0):] {
		key := folder + name
		switch {
		case strings.HasPrefix(key, q.prefix):
			if !w.visit(key) {
				return false
			}
		case key > q.prefix:
			return true
		}
	}
	return true
}

// visit yields a file or a common prefix, or walks a folder.
func (w *keyWalker) visit(key string) bool {
	q := &w.query
	found := foundKey{key: key}
	if i := strings.Index(key[len(q.prefix):], q.delimiter); q.delimiter != "" && i >= 0 {
		found = foundKey{key: key[:len(q.prefix)+i+len(q.delimiter)], isPrefix: true}
	} else if strings.HasSuffix(key, "/") {
		isPassed := key < q.after && !strings.HasPrefix(q.after, key)
		return isPassed || w.walk(key)
	}
	if found.key <= q.after {
		return true
	}
	q.after = found.key // so a common prefix is given only once
	return w.yield(found, nil)
}
