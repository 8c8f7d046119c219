package remote

import (
	"cmp"
	"crypto/sha1" // it is what git names a blob by
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// downloads is a repository's folder in the cache of huggingface_hub, which is only ever read. In it, refs/REVISION
// holds a commit, blobs/HASH a file, and snapshots/COMMIT/PATH a link to that or, where there are no links, the file.
type downloads string

func downloadsOf(kind, name string) downloads {
	top := hubPath(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE")), "hub")
	return downloads(filepath.Join(top, kind+"--"+strings.ReplaceAll(name, "/", "--")))
}

func (d downloads) snapshot(commit, path string) string {
	return filepath.Join(string(d), "snapshots", commit, path)
}

func (d downloads) has(commit string) bool {
	_, err := os.Stat(d.snapshot(commit, ""))
	return err == nil
}

// resolve returns the commit that huggingface_hub last saw for a revision, or nothing.
func (d downloads) resolve(revision string) resolvedRevision {
	path := filepath.Join(string(d), "refs", revision)
	text, _ := os.ReadFile(path) // without it there is no commit
	commit := commitID().FindString(strings.TrimSpace(string(text)))
	if info, err := os.Stat(path); err == nil && commit != "" {
		return resolvedRevision{Commit: commit, Time: info.ModTime()}
	}
	return resolvedRevision{}
}

func (d downloads) list(commit, folder string, into *listing) {
	entries, _ := os.ReadDir(d.snapshot(commit, folder)) // then nothing of it was downloaded
	for _, entry := range entries {
		if entry.IsDir() {
			into.add("", entry.Name()+"/")
		} else {
			into.add("", entry.Name())
		}
	}
}

// find returns the download of a file, or nil. want has a negative size if the hub has not been asked.
func (d downloads) find(commit, path string, want hubFile) *Object {
	inSnapshot := d.snapshot(commit, path)
	target, _ := os.Readlink(inSnapshot)
	linked := contentHash().FindString(filepath.Base(target))
	hash := cmp.Or(want.Hash, linked)
	var candidates []string
	if linked == "" || linked == hash {
		candidates = append(candidates, inSnapshot)
	}
	if hash != "" {
		candidates = append(candidates, filepath.Join(string(d), "blobs", hash))
	}
	for _, candidate := range candidates {
		info, err := os.Stat(candidate)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		hasRightSize := want.Size < 0 || info.Size() == want.Size
		if hasRightSize && seemsIntact(candidate, info.Size(), hash) {
			return &Object{Size: info.Size(), Hash: hash, Local: candidate}
		}
	}
	return nil
}

// People edit configs in the cache, so files up to this size are hashed. Larger ones are left to verify.
const maxHashedSize = 1 << 20

func seemsIntact(path string, size int64, want string) bool {
	file, err := os.Open(path) // in a shared cache, we may lack the permission
	if err != nil {
		return false
	}
	defer file.Close()
	if want == "" || size > maxHashedSize {
		return true
	}
	_, sum := HashFor(want, size)
	_, err = io.Copy(sum, file)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == want
}

// HashFor returns the hash function with which a file of that size should give want, an [Object.Hash].
func HashFor(want string, size int64) (algorithm string, sum hash.Hash) {
	if len(want) != 2*sha1.Size {
		return "SHA-256", sha256.New()
	}
	sum = sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", size)
	return "git SHA-1", sum
}
