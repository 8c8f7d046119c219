package zt

import (
	"encoding/binary"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
)

// These records have the keys of both versions. Each version leaves out the other's.
type (
	rootRecord struct {
		Version    string                     `cbor:"version,omitempty"`
		Attributes map[string]cbor.RawMessage `cbor:"attributes,omitempty"`
		Objects    map[string]cbor.RawMessage `cbor:"objects"`
	}
	objectRecord struct {
		Shape      tensor.Shape          `cbor:"shape"`
		Attributes cbor.RawMessage       `cbor:"attributes,omitzero"`
		Format     string                `cbor:"format,omitempty"`
		Components map[string]partRecord `cbor:"components,omitempty"`
		Layout     string                `cbor:"layout,omitempty"`
		Parts      map[string]partRecord `cbor:"parts,omitempty"`
	}
	partRecord struct {
		DType              string  `cbor:"dtype"`
		Type               string  `cbor:"type,omitempty"`
		Encoding           string  `cbor:"encoding,omitempty"`
		Digest             string  `cbor:"digest,omitempty"`
		Offset             *int64  `cbor:"offset,omitempty"`
		Length             *int64  `cbor:"length,omitempty"`
		UncompressedLength int64   `cbor:"uncompressed_length,omitempty"`
		Blob               []int64 `cbor:"blob,omitempty"`
		DecodedLength      int64   `cbor:"decoded_length,omitempty"`
	}
)

func (w *Writer) describePart(part *partToWrite) partRecord {
	blob := part.blob
	r := partRecord{DType: part.storage, Type: part.logical, Digest: blob.digest}
	if w.v2 {
		r.Blob = []int64{blob.offset, blob.length}
	} else {
		r.Offset, r.Length = &blob.offset, &blob.length
	}
	switch {
	case w.level == 0 || blob.data.Size == 0:
	case w.v2:
		r.Encoding, r.DecodedLength = encodingSeekable, blob.data.Size
	default:
		r.Encoding, r.UncompressedLength = encodingZstd, blob.data.Size
	}
	return r
}

func (w *Writer) describe(o *objectToWrite) objectRecord {
	parts := make(map[string]partRecord, len(o.parts))
	for i := range o.parts {
		parts[o.parts[i].name] = w.describePart(&o.parts[i])
	}
	if w.v2 {
		return objectRecord{Shape: o.shape, Attributes: o.attributes, Layout: o.layout, Parts: parts}
	}
	return objectRecord{Shape: o.shape, Attributes: o.attributes, Format: o.layout, Components: parts}
}

// writeManifest finishes a file whose blobs have been written.
func (w *Writer) writeManifest(out *blobWriter) (err error) {
	top := rootRecord{Attributes: w.metadata, Objects: make(map[string]cbor.RawMessage, len(w.objects))}
	if !w.v2 {
		top.Version = "1.2.0"
	}
	for name, o := range w.objects {
		if top.Objects[name], err = shortestFloats.Marshal(w.describe(o)); err != nil {
			return err
		}
	}
	manifest, err := shortestFloats.Marshal(top)
	if err != nil {
		return err
	}
	length := uint64(len(manifest))
	if err := limit.HeaderBytes.Check(length); err != nil {
		return err
	}
	if w.v2 {
		out.pad()
		end := footer{Offset: uint64(out.file.N), Length: length, Hash: xxh3.Hash(manifest), Version: 2}
		copy(end.Magic[:], magic2)
		manifest = must(binary.Append(manifest, binary.LittleEndian, end))
	} else {
		manifest = append(binary.LittleEndian.AppendUint64(manifest, length), magic1...)
	}
	_, err = out.file.Write(manifest)
	return err
}
