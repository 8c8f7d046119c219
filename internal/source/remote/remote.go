// Package remote reads ranges of objects on web servers, on the Hugging Face
// hub and in S3. Each object is pinned to the version that was first seen.
//
// No error or address that it gives holds a password, a token or a query.
package remote

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"tensorfs/cache"
	"tensorfs/internal/lazy"
)

// A Site is a folder on a server. Paths in it are relative and use slashes.
type Site interface {
	// Address returns a path as messages show it.
	Address(path string) string
	// List returns the names of the files and of the folders in a folder, each sorted.
	List(ctx context.Context, path string) (files, folders []string, err error)
	// Up returns the folder above and this one's name in it, or no name at the top.
	Up() (_ Site, name string)
	// Stat pins an object. For one that is missing, its error matches fs.ErrNotExist.
	Stat(ctx context.Context, path string) (*Object, error)
}

// splitFolder takes the last name off a path that is empty or ends in a slash.
func splitFolder(folder string) (above, name string) {
	return path.Split(strings.TrimSuffix(folder, "/"))
}

// An Object is one version of a file.
type Object struct {
	Size    int64
	ModTime time.Time
	// Identity differs between any two versions of any two objects.
	Identity string
	// Version is the server's validator, such as an ETag, which its mirrors share. The hub gives a Hash instead.
	Version string
	// Hash is that of its content, if the hub gives it:
	// 64 hex digits for SHA-256, or 40 for the SHA-1 that git gives a blob.
	Hash string
	// Local is the path of a copy on this machine, if there is one. That is to be read in its place.
	Local string

	// open makes one attempt at a range. If the version is gone, its error matches tensor.ErrChanged.
	open func(ctx context.Context, offset, length int64) (io.ReadCloser, error)
}

// Traffic counts what a site has asked for and received.
type Traffic struct{ Requests, Bytes atomic.Int64 }

var addressPattern = lazy.Regexp(`(?i)^(https?|hf|s3)://`)

// IsAddress reports whether source is for this package, and not a path.
func IsAddress(source string) bool { return addressPattern().MatchString(source) }

// Locate returns the folder that an address is or lies in, and in the second case the file's name.
// What the hub says is kept in c, for use offline.
func Locate(ctx context.Context, address string, c *cache.Cache, traffic *Traffic) (_ Site, name string, _ error) {
	scheme, rest, _ := strings.Cut(address, "://")
	switch strings.ToLower(scheme) {
	case "hf":
		return locateHub(ctx, rest, c, traffic)
	case "s3":
		return locateS3(ctx, rest, traffic)
	case "http", "https":
		return locateWeb(address, traffic)
	}
	return nil, "", fmt.Errorf("unknown scheme %q", scheme)
}

var secrets = lazy.Regexp(`(?i)(https?://)(?:[^/?#\s]*@)?([^?#\s]*)(?:[?#]\S*[^\s:;,"])?`)

// Redact returns text with the web addresses in it cut down to their host and path.
func Redact(text string) string { return secrets().ReplaceAllString(text, "$1$2") }

// Shown returns one address as [Redact] would, also if it is too malformed for that to find its password.
func Shown(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	if !strings.HasPrefix(strings.ToLower(scheme), "http") {
		return address
	}
	if _, err := url.Parse(address); err != nil {
		address = scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
	}
	return Redact(strings.ReplaceAll(address, " ", "%20"))
}
