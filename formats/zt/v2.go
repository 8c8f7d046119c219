package zt

import (
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

const (
	encodingSeekable = "zt.zstd-seekable/1"
	largestPart      = 1 << 60 // so that the element count cannot overflow, even at two elements a byte
)

// A parserV2 adds to parser what only version 2 has.
type parserV2 struct {
	parser
	current tensor.Tensor // reused, to save a heap allocation for each tensor
	root    *blobFile
	shards  map[string]*blobFile
	// layoutErrors holds, by name, the errors of tensors that violate their layout but are still served.
	layoutErrors map[string]error
}

func parseV2(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	end, err := readFooter(file)
	if err != nil {
		return nil, err
	}
	model := &tensor.Model{Format: "zt", Version: "2"}
	if end.Length == 0 {
		return model, nil
	}
	manifest, err := end.manifest(file)
	if err != nil {
		return nil, err
	}
	top := newRecord(manifest)
	objects := top.required("objects", majorMap)
	attributes := top.optional("attributes", majorMap)
	shards := top.optional("shards", majorMap)
	if top.err != nil {
		return nil, fmt.Errorf("manifest: %w", top.err)
	}
	p := parserV2{
		root:         &blobFile{File: file, size: file.Size(), blobs: []extent{{int64(end.Offset), int64(end.Length)}}},
		shards:       map[string]*blobFile{},
		layoutErrors: map[string]error{},
	}
	if model.Metadata, err = p.readAttributes(attributes); err != nil {
		return nil, err
	}
	if err := shards.eachMember("shard", p.addShard); err != nil {
		return nil, err
	}
	if err := p.reserve(objects); err != nil {
		return nil, err
	}
	p.root.blobs = slices.Grow(p.root.blobs, cap(p.tensors))
	err = objects.eachMember("tensor", func(name string, value item) error {
		return inTensor(name, p.addTensor(name, value))
	})
	if err != nil {
		return nil, err
	}
	if model.Guarded, err = p.resolveFiles(folder); err != nil {
		return nil, err
	}
	model.Tensors, model.Rules = p.tensors, rulesV2(p.layoutErrors)
	return model, nil
}

func rulesV2(layoutErrors map[string]error) func(*tensor.Tensor, opener) error {
	return func(t *tensor.Tensor, open opener) error {
		if err := layoutErrors[t.Name]; err != nil {
			return err
		}
		return dataRules{distinctCells: true}.check(t, open)
	}
}

func (p *parserV2) readAttributes(attributes item) (map[string]any, error) {
	if err := attributes.eachMember("attribute", func(string, item) error { return nil }); err != nil {
		return nil, err
	}
	return p.attributes.read(attributes)
}

func (p *parserV2) addTensor(name string, value item) (err error) {
	r := newRecord(value)
	shape := r.required("shape", majorArray)
	layout := r.required("layout", majorText).text()
	parts := r.required("parts", majorMap)
	attributes := r.optional("attributes", majorMap)
	if r.err != nil {
		return r.err
	}
	t := &p.current
	*t = tensor.Tensor{Name: name}
	if t.Shape, err = parseShape(shape); err != nil {
		return err
	}
	if t.Attributes, err = p.readAttributes(attributes); err != nil {
		return err
	}
	err = parts.eachMember("part", func(name string, value item) error {
		part, err := p.readPart(name, value)
		if err != nil {
			return fmt.Errorf("part %.80q: %w", name, err)
		}
		t.Parts = append(t.Parts, part)
		return nil
	})
	if err != nil {
		return err
	}
	if len(t.Parts) == 0 {
		return fault.Malformed("it has no parts")
	}
	slices.SortFunc(t.Parts, func(a, b tensor.Part) int { return strings.Compare(a.Name, b.Name) })
	if err := applyLayout(t, layout); err != nil {
		err = fault.Malformed("layout %.80q: %w", layout, err)
		if enforced(layout) {
			return err
		}
		p.layoutErrors[name] = err
	}
	for i := range t.Parts {
		reconcileSize(&t.Parts[i])
	}
	return p.add(*t)
}

// readPart describes a part as a vector. Its File is a blobFile until resolveFiles.
func (p *parserV2) readPart(name string, value item) (tensor.Part, error) {
	r := newRecord(value)
	storage, logical := r.required("dtype", majorText), r.optional("type", majorText)
	offset, length := r.blob()
	file := p.root
	if shard := r.optional("shard", majorText); shard != nil {
		file = p.shards[shard.text()]
		if file == nil {
			r.fail("shard %.80q is not in the manifest's table", shard.text())
		}
	}
	part := tensor.Part{Name: name, File: file, Digest: r.digest(r.optional("digest", majorText))}
	encoding := r.optional("encoding", majorText)
	decoded := r.optional("decoded_length", majorUnsigned)
	if (encoding == nil) != (decoded == nil) {
		r.fail(`it has only one of "encoding" and "decoded_length"`)
	} else if decoded.unsigned() > largestPart {
		r.fail("a decoded length of %d bytes is impossible", decoded.unsigned())
	}
	if r.err != nil {
		return part, r.err
	}
	blob, err := file.claim(offset, length)
	if err != nil {
		return part, err
	}
	if part.DType, err = elementTypeV2(storage.text(), logical); err != nil {
		return part, err
	}
	part.Offset = blob.offset
	part.Length = blob.length
	part.Size = blob.length
	if encoding != nil {
		setEncoding(&part, encoding.text(), int64(decoded.unsigned()))
	}
	part.Shape = vectorShape(&part)
	return part, nil
}

func setEncoding(part *tensor.Part, encoding string, size int64) {
	part.Size = size
	if encoding != encodingSeekable {
		part.Err = fault.Unsupported("unknown encoding %.40q", encoding)
		return
	}
	part.Steps = []tensor.Step{codec.SeekableZstd(size)}
	if part.Digest != nil {
		part.Digest.Decoded = true
	}
}

func (r *record) blob() (offset, length uint64) {
	pair := r.required("blob", majorArray)
	if pair == nil {
		return 0, 0
	}
	count, _, first := pair.head()
	if count != 2 || first.major() != majorUnsigned || first.skip().major() != majorUnsigned {
		r.fail(`key "blob" is not two unsigned integers`)
		return 0, 0
	}
	return first.unsigned(), first.skip().unsigned()
}

func (r *record) digest(value item) *tensor.Digest {
	if value == nil {
		return nil
	}
	algorithm, sum, _ := strings.Cut(value.text(), ":")
	if !consistsOf(algorithm, lowerCase+digits) || !consistsOf(sum, "abcdef"+digits) {
		r.fail("digest %.80q is not an algorithm and a hex sum in lower case", value.text())
	}
	return &tensor.Digest{Algorithm: algorithm, Sum: sum}
}

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
)

func consistsOf(text, alphabet string) bool { return text != "" && strings.Trim(text, alphabet) == "" }
