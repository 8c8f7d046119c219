package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
	"tensorfs/internal/write/jsontext"
)

// A Content is a digest that is equal for two models only if all their tensors, metadata and side files are.
type Content [sha256.Size]byte

// ContentOf returns a model's [Content]. It reads no data.
func ContentOf(m *model.Model) (Content, error) { return contentOf(m, filesOf(m)) }

// contentOf takes what [filesOf] returns for m.
func contentOf(m *model.Model, files []source.File) (Content, error) {
	identities := make([]string, len(files))
	for i, file := range files {
		identities[i] = file.Identity()
	}
	slices.Sort(identities) // a checkpoint's files open in any order
	hash := sha256.New()
	fmt.Fprintf(hash, "%q\n", identities)
	for _, side := range m.SideFiles() {
		fmt.Fprintf(hash, "%q %v\n", side.Path, side.Err)
	}
	// Flags read more than those files: an overlay's journal can remove a tensor, and an adapter's config can
	// scale one. So what they have made is hashed too.
	if m.IsChanged() {
		batches, err := digestTensors(m)
		if err != nil {
			return Content{}, err
		}
		fmt.Fprintf(hash, "%s\n%x", jsontext.Append(nil, m.Header().Metadata), batches)
	}
	return Content(hash.Sum(nil)), nil
}

// digestTensors returns a digest for each batch of tensors. It uses all cores, since the key of a computed
// tensor takes building its whole array, and a mount waits for the result.
func digestTensors(m *model.Model) ([][]byte, error) {
	const batchSize = 256
	tensors := m.Header().Tensors
	digests := make([][]byte, (len(tensors)+batchSize-1)/batchSize)
	err := parallel.Each(len(digests), runtime.GOMAXPROCS(0), func(batch int) error {
		hash := sha256.New()
		var text []byte
		for i := batch * batchSize; i < min((batch+1)*batchSize, len(tensors)); i++ {
			text = appendCounted(text[:0], tensors[i].Name)
			if m.IsTensorChanged(i) {
				text = appendTensor(text, &tensors[i])
			}
			text = append(text, '\n')
			hash.Write(text)
		}
		digests[batch] = hash.Sum(nil)
		return nil
	})
	return digests, err
}

func appendTensor(text []byte, t *tensor.Tensor) []byte {
	text = appendType(text, t.DType, t.Shape)
	text = appendCounted(text, t.Layout)
	text = jsontext.Append(text, t.Attributes)
	for i := range t.Parts {
		part := &t.Parts[i]
		text = appendCounted(text, part.Name)
		text = appendType(text, part.DType, part.Shape)
		if part.Err != nil {
			text = appendCounted(text, part.Err.Error())
		} else {
			text = array.Of(part).AppendKey(text)
		}
	}
	return text
}

func appendType(text []byte, dtype tensor.DType, shape tensor.Shape) []byte {
	text = appendCounted(text, string(dtype))
	text = binary.AppendUvarint(text, uint64(len(shape)))
	for _, side := range shape {
		text = binary.AppendVarint(text, side)
	}
	return text
}

// appendCounted puts the length first, so that no name can pass for two.
func appendCounted(text []byte, s string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(s))), s...)
}
