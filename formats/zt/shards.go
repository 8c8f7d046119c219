package zt

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// A blobFile is the root or a shard of a version 2 model.
type blobFile struct {
	tensor.File // nil for a shard until the whole manifest has proved valid
	size        int64
	digest      *tensor.Digest
	blobs       []extent
}

func (p *parserV2) addShard(name string, value item) error {
	const longestName = 64
	alphabet := lowerCase + strings.ToUpper(lowerCase) + digits + "._-"
	if len(name) > longestName || name[0] == '.' || !consistsOf(name, alphabet) {
		return fault.Malformed("the shard name %.80q is not 1 to %d of A-Za-z0-9._- with no leading dot",
			name, longestName)
	}
	r := newRecord(value)
	size := r.required("size", majorUnsigned).unsigned()
	digest := r.digest(r.required("digest", majorText))
	if size < minFileSizeV2 || size > math.MaxInt64 {
		r.fail("a size of %d bytes is impossible", size)
	}
	if r.err != nil {
		return fmt.Errorf("shard %q: %w", name, r.err)
	}
	p.shards[name] = &blobFile{size: int64(size), digest: digest}
	return nil
}

// claim checks a part's byte range, and records it for checkOverlap.
func (f *blobFile) claim(offset, length uint64) (extent, error) {
	blob, err := checkBlob("its data", offset, length, f.size)
	if blob.length > 0 {
		f.blobs = append(f.blobs, blob)
	}
	return blob, err
}

// checkOverlap requires blobs to be either disjoint or identical, as those of tied tensors are.
func (f *blobFile) checkOverlap() error {
	slices.SortFunc(f.blobs, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	for i := 1; i < len(f.blobs); i++ {
		if a, b := f.blobs[i-1], f.blobs[i]; a != b && a.offset+a.length > b.offset {
			return fault.Malformed("the %d bytes at offset %d partly overlap the %d at %d",
				a.length, a.offset, b.length, b.offset)
		}
	}
	return nil
}

// resolveFiles opens the shards, replaces each part's blobFile with the real file, and returns the whole shards
// with their digests, for [tensor.Model.Guarded].
func (p *parserV2) resolveFiles(folder tensor.Folder) (guarded []tensor.Part, err error) {
	if err := p.root.checkOverlap(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(p.shards)) {
		shard := p.shards[name]
		if err = shard.checkOverlap(); err == nil {
			err = shard.open(folder, p.root.Name(), name)
		}
		if err != nil {
			return nil, fmt.Errorf("shard %q: %w", name, err)
		}
		guarded = append(guarded, tensor.Part{
			Name: fmt.Sprintf("shard %q", shard.Name()), DType: tensor.Uint8, Shape: tensor.Shape{shard.size},
			Size: shard.size, File: shard.File, Length: shard.size, Digest: shard.digest,
		})
	}
	for _, t := range p.tensors {
		for i := range t.Parts {
			t.Parts[i].File = t.Parts[i].File.(*blobFile).File
		}
	}
	return guarded, nil
}

// open finds a shard by its name or else by its digest, since the manifest holds no paths.
func (f *blobFile) open(folder tensor.Folder, root, name string) error {
	if folder == nil {
		return fault.Unsupported("there is no folder to find it in")
	}
	file, err := folder.Open(strings.TrimSuffix(root, path.Ext(root)) + "-" + name + ".zt")
	if err != nil {
		stored, storeErr := folder.Open(path.Join(path.Dir(root), "blobs", f.digest.Algorithm, f.digest.Sum))
		if storeErr != nil {
			return err
		}
		file = stored
	}
	if err := checkShard(file, f.size); err != nil {
		return fmt.Errorf("file %q: %w", file.Name(), err)
	}
	f.File = file
	return nil
}

func checkShard(file tensor.File, size int64) error {
	if file.Size() < size {
		return fault.TooShort(file.Size(), size)
	}
	if file.Size() > size {
		return fault.Malformed("it has %d bytes, but the model was written for a shard of %d", file.Size(), size)
	}
	magic, err := readAt(file, 0, wordSize)
	if err != nil {
		return err
	}
	if string(magic) != magic2 {
		return fault.Malformed("not a zTensor 2 file: it starts with %q", magic)
	}
	_, err = readFooter(file)
	return err
}
