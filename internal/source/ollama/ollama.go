// Package ollama finds the weights of a model in Ollama's local store.
// There, a manifest for each name and tag lists blobs by their hashes.
package ollama

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// Scheme starts the address of a model in the store.
const Scheme = "ollama://"

// Manifests is the store's folder of HOST/NAMESPACE/NAME/TAG.
const Manifests = "manifests"

// The defaults for the parts that a name omits.
const defaultHost, defaultNamespace, defaultTag = "registry.ollama.ai", "library", "latest"

// IsStore reports whether a folder with these subfolders is a store.
func IsStore(folders []string) bool {
	return slices.Contains(folders, Manifests) && slices.Contains(folders, "blobs")
}

// Shown returns NAME/TAG for a path under [Manifests], without the default host and namespace.
func Shown(manifest string) string {
	if rest, isDefault := strings.CutPrefix(manifest, defaultHost+"/"); isDefault {
		return strings.TrimPrefix(rest, defaultNamespace+"/")
	}
	return manifest
}

// List returns the paths under [Manifests] of all models in a store.
func List(store string) []string {
	manifests, _ := fs.Glob(os.DirFS(filepath.Join(store, Manifests)), "*/*/*/[^.]*")
	return manifests
}

func stores() []string {
	if store := os.Getenv("OLLAMA_MODELS"); store != "" {
		return []string{store}
	}
	home, _ := os.UserHomeDir()
	return []string{home + "/.ollama/models", "/usr/share/ollama/.ollama/models"} // a user's, and the system service's
}

// Resolve is [Weights] for ollama://NAME[:TAG]. As in Ollama, case does not count.
func Resolve(address string) (blob string, notes []string, err error) {
	name, tag := strings.TrimPrefix(address, Scheme), defaultTag
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		name, tag = name[:colon], name[colon+1:]
	}
	segments := strings.Split(name, "/")
	omitted := []string{defaultHost, defaultNamespace}[:max(3-len(segments), 0)]
	wanted := path.Join(slices.Concat(omitted, segments, []string{tag})...)
	var known []string
	for _, store := range stores() {
		for _, manifest := range List(store) {
			if strings.EqualFold(manifest, wanted) {
				return Weights(store, manifest)
			}
			known = append(known, path.Dir(Shown(manifest))+":"+path.Base(manifest))
		}
	}
	return "", nil, fmt.Errorf("%w: Ollama's store (%s) has %s; fetch it with `ollama pull`, or set OLLAMA_MODELS",
		fs.ErrNotExist, strings.Join(stores(), ", "), cmp.Or(names.Some(known), "no model"))
}

var digest = lazy.Regexp(`^sha256[:-]([0-9a-f]+)$`)

// Weights returns the path of a model's GGUF, and what the user should know about the rest of its manifest.
func Weights(store, manifest string) (blob string, notes []string, err error) {
	manifest = filepath.Join(store, Manifests, manifest)
	file, err := os.OpenFile(manifest, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	var listed struct {
		Layers []struct{ MediaType, Digest string }
	}
	if err := json.NewDecoder(io.LimitReader(file, 64<<20)).Decode(&listed); err != nil {
		return "", nil, fault.Malformed("%s is not a valid manifest: %w", manifest, err)
	}
	var blobs []string
	for _, layer := range listed.Layers {
		kind := strings.TrimPrefix(layer.MediaType, "application/vnd.ollama.image.")
		if kind != "model" && kind != "adapter" && kind != "projector" {
			continue
		}
		sum := digest().FindStringSubmatch(layer.Digest)
		if sum == nil {
			return "", nil, fault.Malformed("%s: %.100q is no digest", manifest, layer.Digest)
		}
		blobPath := filepath.Join(store, "blobs", "sha256-"+sum[1])
		if kind == "model" {
			blobs = append(blobs, blobPath)
		} else {
			note := fmt.Sprintf("Ollama runs this model with the %s %s, which is not shown", kind, blobPath)
			notes = append(notes, note)
		}
	}
	if len(blobs) != 1 {
		const rule = "only models that are stored as one GGUF are read"
		return "", nil, fault.Unsupported("%s lists %d files of weights; %s", manifest, len(blobs), rule)
	}
	return blobs[0], notes, nil
}
