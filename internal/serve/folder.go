package serve

import (
	"bufio"
	"context"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"tensorfs/internal/lru"
	"tensorfs/internal/vfs"
)

// maxCachedNames bounds the listings that are kept. The latest is kept whatever its size.
const maxCachedNames = 500_000

// A listingCache keeps folders' sorted names, so that a long listing is not sorted again for each of its pages.
type listingCache struct {
	fs *vfs.FS

	mu     sync.Mutex
	byPath *lru.Cache[string, listing]
}

type listing struct {
	names   []string
	expires time.Time
}

func newListingCache(files *vfs.FS) *listingCache {
	return &listingCache{fs: files, byPath: lru.New[string, listing](maxCachedNames, nil)}
}

// names returns a folder's entries, with a slash after those that are folders. They are sorted as S3 sorts keys.
func (c *listingCache) names(ctx context.Context, folder string) ([]string, error) {
	c.mu.Lock()
	cached, found := c.byPath.Get(folder)
	c.mu.Unlock()
	if found && time.Now().Before(cached.expires) {
		return cached.names, nil
	}

	ref := vfs.Ref{Path: folder}
	info, err := c.fs.Stat(ctx, ref)
	if err != nil {
		return nil, err
	}
	dir, err := c.fs.OpenDir(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var names []string
	for entry := range dir.Entries(0) {
		if entry.IsDir {
			entry.Name += "/"
		}
		names = append(names, entry.Name)
	}
	slices.Sort(names)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPath.Add(folder, listing{names: names, expires: time.Now().Add(info.NameTTL)}, int64(len(names))+1)
	return names, nil
}

// serveFolder lists a folder as a page of links, which browsers, wget and rclone can follow.
func (h *handler) serveFolder(w http.ResponseWriter, r *http.Request, folder string) error {
	names, err := h.listings.names(r.Context(), folder)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	page := bufio.NewWriter(w)
	fmt.Fprintf(page, "<!doctype html>\n<title>%s</title>\n<pre>\n", html.EscapeString(folder))
	for _, name := range names {
		link := url.URL{Path: name} // it escapes the name, and keeps "javascript:x" a path
		fmt.Fprintf(page, "<a href=\"%s\">%s</a>\n", html.EscapeString(link.String()), html.EscapeString(name))
	}
	fmt.Fprintln(page, "</pre>")
	_ = page.Flush() // fails only if the client has gone
	return nil
}
