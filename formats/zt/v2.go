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
	largestPart      = 1 << 60 // so that its elements can be counted, even two to a byte
)

// A parserV2 adds to parser what only version 2 has.
type parserV2 struct {
	parser
	current tensor.Tensor // here so that each does not escape to the heap
	root    *blobFile
	shards  map[string]*blobFile
	// offLayout says, by name, how a tensor that is served all the same departs from its layout.
	offLayout map[string]error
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
	objects, attributes := top.required("objects", majorMap), top.optional("attributes", majorMap)
	shards := top.optional("shards", majorMap)
	if top.err != nil {
		return nil, fmt.Errorf("manifest: %w", top.err)
	}
	p := parserV2{
		root:      &blobFile{File: file, size: file.Size(), blobs: []extent{{int64(end.Offset), int64(end.Length)}}},
		shards:    map[string]*blobFile{},
		offLayout: map[string]error{},
	}
	if model.Metadata, err = p.readAttributes(attributes); err != nil {
		return nil, err
	}
	if err := shards.eachEntry("shard", p.addShard); err != nil {
		return nil, err
	}
	if err := p.reserve(objects); err != nil {
		return nil, err
	}
	p.root.blobs = slices.Grow(p.root.blobs, cap(p.tensors))
	err = objects.eachEntry("tensor", func(name string, value item) error { return inTensor(name, p.addTensor(name, value)) })
	if err != nil {
		return nil, err
	}
	if model.Guarded, err = p.resolveFiles(folder); err != nil {
		return nil, err
	}
	model.Tensors, model.Rules = p.tensors, rulesV2(p.offLayout)
	return model, nil
}

func rulesV2(offLayout map[string]error) func(*tensor.Tensor, opener) error {
	return func(t *tensor.Tensor, open opener) error {
		if err := offLayout[t.Name]; err != nil {
			return err
		}
		return dataRules{distinctCells: true}.check(t, open)
	}
}

func (p *parserV2) readAttributes(attributes item) (map[string]any, error) {
	if err := attributes.eachEntry("attribute", func(string, item) error { return nil }); err != nil {
		return nil, err
	}
	return p.attributes.read(attributes)
}

func (p *parserV2) addTensor(name string, value item) (err error) {
	r := newRecord(value)
	shape, layout := r.required("shape", majorArray), r.required("layout", majorText).text()
	parts, attributes := r.required("parts", majorMap), r.optional("attributes", majorMap)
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
	err = parts.eachEntry("part", func(name string, value item) error {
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
		p.offLayout[name] = err
	}
	for i := range t.Parts {
		fit(&t.Parts[i])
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
		if file = p.shards[shard.text()]; file == nil {
			r.fail("shard %.80q is not in the manifest's table", shard.text())
		}
	}
	part := tensor.Part{Name: name, File: file, Digest: r.digest(r.optional("digest", majorText))}
	encoding, decoded := r.optional("encoding", majorText), r.optional("decoded_length", majorUnsigned)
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
	part.Offset, part.Length, part.Size = blob.offset, blob.length, blob.length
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
	if !spelledWith(algorithm, lowerCase+digits) || !spelledWith(sum, "abcdef"+digits) {
		r.fail("digest %.80q is not an algorithm and a hex sum in lower case", value.text())
	}
	return &tensor.Digest{Algorithm: algorithm, Sum: sum}
}

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
)

func spelledWith(text, alphabet string) bool { return text != "" && strings.Trim(text, alphabet) == "" }
