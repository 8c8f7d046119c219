package remote

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// A listing is the names in a folder, sorted.
type listing struct {
	Files, Folders []string
	isPartial      bool // the hub's tree API gave no answer, so names may be missing
}

// add takes in the path of a file, or of a folder with its final slash, if it lies below folder.
func (l *listing) add(folder, path string) {
	rest, inside := strings.CutPrefix(path, folder)
	switch name, _, deeper := strings.Cut(rest, "/"); {
	case !inside || name == "" || name == "." || name == "..":
	case deeper:
		l.Folders = append(l.Folders, name)
	default:
		l.Files = append(l.Files, name)
	}
}

func (h *hub) List(ctx context.Context, path string) (files, folders []string, _ error) {
	found, err := h.list(ctx, asFolder(h.folder+path))
	if err == nil && found.isPartial && h.state.Siblings == nil && found.Files == nil && found.Folders == nil {
		err = errors.ErrUnsupported
	}
	return slices.Clone(found.Files), slices.Clone(found.Folders), err
}

// asFolder returns a path as the prefix of those in it.
func asFolder(path string) string { return strings.TrimPrefix(strings.TrimSuffix(path, "/")+"/", "/") }

// isListed reports whether a file is in its folder's listing. If a complete listing lacks it,
// isListed returns the error for that, which saves a request.
func (r *repository) isListed(ctx context.Context, path string) (bool, error) {
	folder, name := splitFolder(path)
	siblings, err := r.list(ctx, folder)
	_, found := slices.BinarySearch(siblings.Files, name)
	if err == nil && !found && !siblings.isPartial {
		err = errNoSuchFile
	}
	return found, err
}

// list asks for a folder once, and not at all if the one above lacks it.
func (r *repository) list(ctx context.Context, folder string) (listing, error) {
	if above, name := splitFolder(folder); name != "" {
		siblings, err := r.list(ctx, above)
		if _, found := slices.BinarySearch(siblings.Folders, name); err != nil || !found && !siblings.isPartial {
			return listing{}, err
		}
	}
	found, release, err := r.listings.Get(ctx, folder, func() (found listing, err error) {
		if r.loadFact("folder "+folder, &found) {
			return found, nil
		}
		found, err = r.fetchFolder(ctx, folder)
		if r.isOffline(err) {
			found = listing{isPartial: true}
			err = nil
			r.downloads.list(r.state.Commit, folder, &found)
		}
		for _, sibling := range r.state.Siblings {
			found.add(folder, sibling.Path)
		}
		found.Files = sortedSet(found.Files)
		found.Folders = sortedSet(found.Folders)
		if err == nil && !found.isPartial {
			r.storeFact("folder "+folder, found)
		}
		return found, err
	})
	if err == nil {
		release()
	}
	return found, err
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// maxPages ends a listing that leads on for ever. A page has up to 1000 names.
const maxPages = 1000

func (r *repository) fetchFolder(ctx context.Context, folder string) (found listing, _ error) {
	page := r.endpoint.JoinPath("api", r.kind, r.name, "tree", r.at(), url.PathEscape(strings.TrimSuffix(folder, "/")))
	page.RawQuery = "recursive=false"
	if r.kind == bucketKind && folder != "" { // a bucket takes the path for a prefix of names
		page.RawPath = page.EscapedPath() + "%2F"
		page.Path += "/"
	}
	for count := range maxPages {
		var entries []struct{ Type, Path string }
		next, err := r.getJSON(ctx, page, &entries)
		isRefused := err != nil && !errors.Is(err, fault.ErrUnreachable) && ctx.Err() == nil
		if isRefused && count == 0 && r.kind != bucketKind {
			return listing{isPartial: true}, nil // not every mirror has trees
		} else if err != nil {
			return listing{}, err
		}
		for _, entry := range entries {
			if entry.Type == "directory" {
				entry.Path += "/"
			}
			found.add(folder, entry.Path)
		}
		switch {
		case next == nil:
			return found, nil
		case sameHost(next, page):
			next.User = page.User
			page = next
		default: // a mirror passes on the address of the hub behind it
			page.RawQuery = next.RawQuery
		}
	}
	return listing{}, errors.New("the hub's listing of the folder does not end")
}

var nextPage = lazy.Regexp(`<([^>]*)>\s*;\s*rel="?next\b`)

// getJSON decodes an answer of the hub's API, and returns the address of its next page, if it has one.
func (r *repository) getJSON(ctx context.Context, address *url.URL, into any) (next *url.URL, _ error) {
	return retry(ctx, func(ctx context.Context) (*url.URL, error) {
		response, err := r.send(ctx, http.MethodGet, address, "", nil)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, r.statusError(response)
		}
		text, err := io.ReadAll(io.LimitReader(response.Body, 64<<20))
		if err != nil {
			return nil, transient{error: withoutAddress(err)}
		}
		if json.Unmarshal(text, into) != nil {
			return nil, errors.New("the server does not answer as the hub does; check HF_ENDPOINT")
		}
		if match := nextPage().FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); match != nil {
			if next, err = address.Parse(match[1]); err != nil {
				return nil, withoutAddress(err)
			}
		}
		return next, nil
	})
}
