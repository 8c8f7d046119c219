package source

import (
	"os"
	"path"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/source/remote"
)

// A HashName is a name of a file that looks like the hash of its content.
type HashName struct {
	// Sum is 64 hex digits for SHA-256, or 40 for the SHA-1 that git gives a blob.
	Sum string
	// Certain is set for the names that the Hugging Face cache and Ollama give.
	// Other tools name files by hashes of other things.
	Certain bool
	// FromHub is set for the hash that the hub gives for a file that is read from there.
	FromHub bool
}

// openDownload opens the copy that huggingface_hub has of an object.
func openDownload(name string, object *remote.Object, from disk) (ownedFile, error) {
	file, err := openLocal(name, object.Local, from)
	if local, ok := file.(*localFile); ok {
		local.hash = object.Hash
	}
	return file, err
}

var hashName = lazy.Regexp(`^(?:sha256[-:]([0-9a-f]{64})|([0-9a-f]{64}|[0-9a-f]{40}))$`)

// HashNames looks at the file's name and at each link on the way to its bytes. The last is not enough:
// a blob of the Hugging Face cache may itself link into a shared store, whose names are Xet hashes.
func HashNames(file File) (names []HashName) {
	if fetched, ok := file.(*remoteFile); ok && fetched.object.Hash != "" {
		return []HashName{{Sum: fetched.object.Hash, Certain: true, FromHub: true}}
	}
	if download, ok := file.(*localFile); ok && download.hash != "" {
		return []HashName{{Sum: download.hash, Certain: true}}
	}
	const maxLinks = 40 // as many as Linux follows
	_, local := file.(*localFile)
	at := file.Path()
	for range maxLinks + 1 {
		dir, name := path.Split(at)
		if match := hashName().FindStringSubmatch(name); match != nil {
			prefixed, bare := match[1], match[2]
			isCertain := prefixed != "" || local && isBlobFolder(dir)
			names = append(names, HashName{Sum: prefixed + bare, Certain: isCertain})
		}
		target, err := os.Readlink(at)
		if !local || err != nil {
			break
		}
		at = target
		if !path.IsAbs(target) {
			at = dir + target // not cleaned: ".." after a linked folder is for the kernel to follow
		}
	}
	return names
}

// isBlobFolder reports whether dir, which is empty or has its final slash, is called "blobs", however it is spelt.
func isBlobFolder(dir string) bool {
	here, _ := os.Stat(dir + ".")
	blobs, _ := os.Stat(dir + "../blobs")
	return strings.HasSuffix("/"+dir, "/blobs/") || os.SameFile(here, blobs)
}
