// Package serve is the HTTP front end of a file system, with the read calls of S3 in path style.
//
// Every path starts with the server's name, which is both the S3 bucket and the secret that lets a client in.
// The name appears in no log, and in no reply to a request that lacks it. There is no TLS, and signatures are ignored.
//
// A reply is complete only if all its bytes are right. A failure before the first byte gives an error status with
// the reason, and a later one cuts the connection. Both are recorded in status.json.
package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/vfs"
)

// Limits on what clients can take.
const (
	maxHeaderBytes = 32 << 10 // enough for the longest path, escaped, and a signature
	requestTimeout = 10 * time.Second
	idleTimeout    = time.Minute
	// maxTransfers bounds the large replies under way, and so their buffers. Further requests wait for their turn.
	maxTransfers = 64
)

var validName = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// NewName returns 128 random bits, as a valid name for an S3 bucket.
func NewName() string {
	var bits [16]byte
	rand.Read(bits[:])
	return hex.EncodeToString(bits[:])
}

// CheckName refuses a name that cannot be the first segment of a URL's path as it stands.
func CheckName(name string) error {
	if !validName().MatchString(name) {
		return errors.New("give up to 63 letters, digits, dots, hyphens and underscores, " +
			"starting with a letter or digit")
	}
	return nil
}

type handler struct {
	fs        *vfs.FS
	name      string
	nameHash  [sha256.Size]byte
	instance  string // makes the ETags of this server differ from those of any other
	transfers chan struct{}
	listings  *listingCache
}

// Serve answers requests until ctx ends. It then closes the listener and all connections.
func Serve(ctx context.Context, listener net.Listener, files *vfs.FS, name string) error {
	h := &handler{
		fs: files, name: name, nameHash: sha256.Sum256([]byte(name)), instance: NewName()[:16],
		transfers: make(chan struct{}, maxTransfers), listings: newListingCache(files),
	}
	server := &http.Server{
		Handler:        h,
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    requestTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       log.New(io.Discard, "", 0), // its messages may quote a URL
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c)
		},

		DisableGeneralOptionsHandler: true,
	}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	if err := server.Serve(limit(listener)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Names and metadata come from the model, and must not run in a browser.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'")
	w.Header().Set("Referrer-Policy", "no-referrer")

	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if !h.isName(name) {
		w.Header().Set("Connection", "close")
		writeError(w, errAccessDenied)
		return
	}
	err := fault.Catch("the server", func() error { return h.route(w, r, key) })
	if err == nil {
		return
	}
	reply := h.explain(r.Context(), key, err)
	if _, isCut := errors.AsType[cutShort](err); isCut {
		panic(http.ErrAbortHandler)
	}
	writeError(w, reply)
}

// isName compares hashes, so that the time taken reveals neither the name's length nor its first letters.
func (h *handler) isName(given string) bool {
	hash := sha256.Sum256([]byte(given))
	return subtle.ConstantTimeCompare(hash[:], h.nameHash[:]) == 1
}

func (h *handler) route(w http.ResponseWriter, r *http.Request, key string) error {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		return errReadOnly
	}
	if key == "" && (r.URL.RawQuery != "" || isS3Client(r)) {
		return h.serveBucket(w, r)
	}
	path := cmp.Or(strings.TrimSuffix(key, "/"), ".")
	if !fs.ValidPath(path) {
		return errNoSuchKey
	}
	info, err := h.fs.Stat(r.Context(), vfs.Ref{Path: path})
	if err != nil {
		return err
	}
	wantsFolder := strings.HasSuffix(r.URL.Path, "/")
	switch {
	case !info.Mode.IsDir() && !wantsFolder:
		return h.serveFile(w, r, path, info)
	case !info.Mode.IsDir() || isS3Client(r): // S3 has no folders
		return errNoSuchKey
	case wantsFolder:
		return h.serveFolder(w, r, path)
	case r.Method == http.MethodHead: // it may be an anonymous S3 client, asking whether this is a file
		return errNoSuchKey
	}
	// The links of a folder's page are relative, and need the slash.
	http.Redirect(w, r, r.URL.EscapedPath()+"/", http.StatusMovedPermanently)
	return nil
}

// isS3Client reports whether a request was signed, or made by one of Amazon's SDKs.
func isS3Client(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("Authorization"), "AWS") || r.Header.Get("Amz-Sdk-Invocation-Id") != ""
}
