package zt

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/atomicfile"
	"tensorfs/internal/write/payload"
)

// Options are the choices of a [Writer]. The zero value is version 1.2, raw, without digests.
type Options struct {
	Version string // "" or "1.2", or "2"
	Zstd    bool   // compress; in version 2, as seekable frames
	Level   int    // zstd's 1 to 22; 0 means 3
	// Digest is "none", "sha256", "crc32c" (1.2 only) or "xxh3" (2 only).
	// "" means none in 1.2 and xxh3 in 2.
	Digest string
}

// Object is a tensor of any layout.
type Object struct {
	// Layout has the same names as in a sidecar: "dense" (or ""), "sparse_csr", "mx" and so on.
	// An unknown one is written as given.
	Layout     string
	Shape      tensor.Shape
	Attributes map[string]any
	Parts      map[string]tensor.Array // a dense object has one, "data"
	// TiedTo names an earlier object whose parts hold the same bytes. Its blobs
	// are shared, and this object's arrays are never opened.
	TiedTo string
}

// Writer collects tensors and then writes them as one file. The same tensors, metadata and options
// give the same bytes, in whatever order they were added and on any number of cores.
// Make one with [NewWriter]. It is not safe for concurrent use.
type Writer struct {
	v2       bool
	level    int    // 0 for raw
	digest   string // a key of hashes, or digestNone
	metadata map[string]cbor.RawMessage
	objects  map[string]*objectToWrite
}

// NewWriter returns an empty writer. options may be nil. Its error matches [fs.ErrInvalid].
func NewWriter(options *Options) (*Writer, error) {
	const defaultLevel, highestLevel = 3, 22
	o := *cmp.Or(options, &Options{})
	w := &Writer{metadata: map[string]cbor.RawMessage{}, objects: map[string]*objectToWrite{}}
	digests := []string{digestNone, "crc32c", "sha256"} // the default is first
	o.Version = cmp.Or(o.Version, "1.2")
	switch o.Version {
	case "1.2":
	case "2":
		w.v2, digests = true, []string{"xxh3", "sha256", digestNone}
	default:
		return nil, fmt.Errorf(`%w: the .zt version must be "1.2" or "2", not %q`, fs.ErrInvalid, o.Version)
	}
	w.digest = cmp.Or(o.Digest, digests[0])
	if !slices.Contains(digests, w.digest) {
		return nil, fmt.Errorf("%w: the digest of .zt %s must be one of %q, not %q",
			fs.ErrInvalid, o.Version, digests, o.Digest)
	}
	if o.Level < 0 || o.Level > highestLevel {
		return nil, fmt.Errorf("%w: the zstd level must be 1 to %d, not %d", fs.ErrInvalid, highestLevel, o.Level)
	}
	if o.Zstd {
		w.level = cmp.Or(o.Level, defaultLevel)
	}
	return w, nil
}

// SetMetadata sets a key of the file's metadata to a copy of value, which is of a kind that
// [tensor.Model.Metadata] lists. Its error matches [tensor.ErrUnsupported].
func (w *Writer) SetMetadata(key string, value any) error {
	const depth = 2 // root, attributes
	encoded, err := w.encodeAttribute(key, value, depth)
	if err != nil {
		return fmt.Errorf("metadata %.100q: %w", key, err)
	}
	w.metadata[key] = encoded
	return nil
}

// Add adds a dense tensor, as [Writer.AddObject] does.
func (w *Writer) Add(name string, data tensor.Array) error {
	return w.AddObject(name, Object{Shape: data.Shape, Parts: map[string]tensor.Array{partData: data}})
}

// AddObject adds a tensor, whose data is read only when the file is written. Its error matches
// [fs.ErrExist] for a name that is taken, [fs.ErrInvalid] for sizes or parts that disagree with the
// shape or layout, and [tensor.ErrUnsupported] for a name, type or value that the version cannot hold.
func (w *Writer) AddObject(name string, o Object) error {
	if w.objects[name] != nil {
		return inTensor(name, fs.ErrExist)
	}
	if err := cmp.Or(w.checkName(name), limit.Tensors.Check(uint64(len(w.objects)+1))); err != nil {
		return inTensor(name, err)
	}
	planned, err := w.plan(name, &o)
	if err != nil {
		return inTensor(name, err)
	}
	w.objects[name] = planned
	return nil
}

// WriteTo writes the file, streaming the tensors in the order of their names.
func (w *Writer) WriteTo(dst io.Writer) (int64, error) {
	counter := &payload.Counter{Writer: dst}
	buffered := bufio.NewWriterSize(counter, 256<<10)
	out := newBlobWriter(buffered, w)
	store := out.storeRaw
	if w.level > 0 {
		store = out.storeCompressed
	}
	err := store(w.blobs())
	if err == nil {
		err = w.writeManifest(out)
	}
	if err == nil {
		err = buffered.Flush()
	}
	return counter.N, err
}

// WriteFile writes the file to path, where it appears whole or not at all, in place of what was there.
func (w *Writer) WriteFile(path string) error { return atomicfile.Write(path, w) }

// blobs returns each blob once, in the file's order.
func (w *Writer) blobs() []*blobToWrite {
	var blobs []*blobToWrite
	seen := make(map[*blobToWrite]bool, len(w.objects))
	for _, name := range slices.Sorted(maps.Keys(w.objects)) {
		for _, part := range w.objects[name].parts {
			if !seen[part.blob] {
				seen[part.blob] = true
				blobs = append(blobs, part.blob)
			}
		}
	}
	return blobs
}
