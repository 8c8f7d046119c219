// Package zarr describes an array of zarr 2 or 3: a grid of chunks, each the value of a key. It knows nothing of where
// keys are stored.
package zarr

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/npy"
)

// An Array is the parsed metadata of a zarr array.
type Array struct {
	Shape tensor.Shape
	// MustBeStored makes an absent chunk an error. By default it stands for the fill value.
	MustBeStored bool

	kind              npy.Type
	fill              json.RawMessage
	prefix, separator string // of the chunks' keys
	chunks            encoding
}

// An encoding is how the chunks of one grid are stored.
type encoding struct {
	shape                    tensor.Shape
	fortran, bigEndian, zstd bool

	// With an inner grid, a chunk is a shard: smaller chunks, and an index of them.
	inner                     *encoding
	indexAtStart, indexHasCRC bool
}

// MetadataKey returns the key, beneath an array's name, of the JSON that describes it.
func MetadataKey(version int) string {
	if version == 3 {
		return "zarr.json"
	}
	return ".zarray"
}

// Parse reads the JSON that is stored under [MetadataKey].
func Parse(version int, text []byte) (*Array, error) {
	parse := parse2
	if version == 3 {
		parse = parse3
	}
	a, err := parse(text)
	if err != nil {
		return nil, err
	}
	if err := limit.Rank.Check(uint64(len(a.Shape))); err != nil {
		return nil, err
	}
	if _, fits := a.kind.Size(a.Shape); !fits || a.Shape == nil {
		return nil, fault.Malformed("the shape %v is missing, negative or too large", a.Shape)
	}
	if a.separator != "." && a.separator != "/" {
		return nil, errUnsupported("separator", a.separator)
	}
	for e := &a.chunks; e != nil; e = e.inner {
		size, fits := a.kind.Size(e.shape)
		if !fits || len(e.shape) != len(a.Shape) || size == 0 && !slices.Contains(a.Shape, 0) {
			return nil, fault.Malformed("the shape %v cannot have chunks of %v", a.Shape, e.shape)
		}
	}
	for axis := 0; a.chunks.inner != nil && axis < len(a.Shape); axis++ {
		if a.chunks.shape[axis]%max(a.chunks.inner.shape[axis], 1) != 0 {
			return nil, fault.Malformed("chunks of %v do not divide shards of %v", a.chunks.inner.shape, a.chunks.shape)
		}
	}
	return a, nil
}

func errUnsupported(what, name string) error {
	return fault.Unsupported("zarr's %s %.60q is not read", what, name)
}

func decode(text []byte, into any) error {
	if err := json.Unmarshal(text, into); err != nil {
		return fault.Malformed("it is not zarr's JSON: %w", err)
	}
	return nil
}

// parseType accepts a NumPy descr, such as "<f4", or a name, such as "bfloat16".
func parseType(encoded json.RawMessage) (npy.Type, error) {
	name := string(encoded) // a record is a list
	_ = json.Unmarshal(encoded, &name)
	kind, known := npy.ParseName(name)
	if !known {
		kind, known = npy.ParseType(name)
	}
	if !known || kind.Width == 0 {
		return kind, errUnsupported("data type", name)
	}
	return kind, nil
}

func parse2(text []byte) (*Array, error) {
	type codec struct{ ID string }
	var m struct {
		Format        int `json:"zarr_format"`
		Shape, Chunks tensor.Shape
		DType         json.RawMessage
		Fill          json.RawMessage `json:"fill_value"`
		Compressor    *codec
		Filters       []codec
		Order         string
		Separator     string `json:"dimension_separator"`
	}
	switch err := decode(text, &m); {
	case err != nil:
		return nil, err
	case m.Format != 2:
		return nil, fault.Malformed("its zarr_format is %d, not 2", m.Format)
	case m.Compressor != nil && m.Compressor.ID != "zstd":
		return nil, errUnsupported("compressor", m.Compressor.ID)
	case len(m.Filters) > 0:
		return nil, errUnsupported("filter", m.Filters[0].ID)
	case m.Order != "C" && m.Order != "F":
		return nil, errUnsupported("order", m.Order)
	}
	kind, err := parseType(m.DType)
	return &Array{
		Shape: m.Shape, kind: kind, fill: m.Fill, separator: cmp.Or(m.Separator, "."),
		chunks: encoding{
			shape: m.Chunks, fortran: m.Order == "F", bigEndian: kind.BigEndian, zstd: m.Compressor != nil,
		},
	}, err
}

// An extension of zarr 3 is a codec, a chunk grid or a key encoding. Configuration has the settings of every supported
// extension.
type extension struct {
	Name          string
	Configuration struct {
		ChunkShape        tensor.Shape `json:"chunk_shape"`
		Separator, Endian string
		Codecs            []extension
		IndexCodecs       []extension `json:"index_codecs"`
		IndexLocation     string      `json:"index_location"`
	}
}

var fieldsOf3 = []string{
	"zarr_format", "node_type", "shape", "data_type", "fill_value", "chunk_grid", "chunk_key_encoding", "codecs",
	"storage_transformers", "attributes", "dimension_names",
}

func parse3(text []byte) (*Array, error) {
	var fields map[string]json.RawMessage
	var m struct {
		Format       int    `json:"zarr_format"`
		Node         string `json:"node_type"`
		Shape        tensor.Shape
		DType        json.RawMessage `json:"data_type"`
		Fill         json.RawMessage `json:"fill_value"`
		Grid         extension       `json:"chunk_grid"`
		Keys         extension       `json:"chunk_key_encoding"`
		Codecs       []extension
		Transformers []extension `json:"storage_transformers"`
	}
	switch err := cmp.Or(decode(text, &m), decode(text, &fields)); {
	case err != nil:
		return nil, err
	case m.Format != 3 || m.Node != "array":
		return nil, fault.Malformed("it does not describe an array of zarr 3")
	case m.Grid.Name != "regular":
		return nil, errUnsupported("chunk grid", m.Grid.Name)
	case m.Keys.Name != "default" && m.Keys.Name != "v2":
		return nil, errUnsupported("chunk key encoding", m.Keys.Name)
	case len(m.Transformers) > 0:
		return nil, errUnsupported("storage transformer", m.Transformers[0].Name)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field := struct {
			Matters bool `json:"must_understand"`
		}{true}
		if !slices.Contains(fieldsOf3, name) && (json.Unmarshal(fields[name], &field) != nil || field.Matters) {
			return nil, errUnsupported("field", name)
		}
	}
	a := &Array{Shape: m.Shape, fill: m.Fill, separator: cmp.Or(m.Keys.Configuration.Separator, ".")}
	if m.Keys.Name == "default" {
		a.prefix = "c"
		a.separator = cmp.Or(m.Keys.Configuration.Separator, "/")
	}
	var typeErr, codecErr error
	a.kind, typeErr = parseType(m.DType)
	a.chunks, codecErr = parseShardCodecs(m.Grid.Configuration.ChunkShape, m.Codecs)
	return a, cmp.Or(typeErr, codecErr)
}

func parseShardCodecs(shape tensor.Shape, codecs []extension) (encoding, error) {
	if len(codecs) == 0 || codecs[0].Name != "sharding_indexed" {
		return parseCodecs(shape, codecs)
	}
	shard := codecs[0].Configuration
	inner, err := parseCodecs(shard.ChunkShape, shard.Codecs)
	e := encoding{shape: shape, inner: &inner, indexAtStart: shard.IndexLocation == "start"}
	index := shard.IndexCodecs
	e.indexHasCRC = len(index) > 0 && index[len(index)-1].Name == "crc32c"
	if e.indexHasCRC {
		index = index[:len(index)-1]
	}
	switch indexed, indexErr := parseCodecs(nil, index); {
	case err != nil || indexErr != nil:
		return e, cmp.Or(err, indexErr)
	case len(codecs) > 1:
		return e, errUnsupported("codec of whole shards", codecs[1].Name)
	case indexed.zstd || indexed.bigEndian:
		return e, fault.Unsupported("zarr's shard index is not read where it is compressed or big-endian")
	case !slices.Contains([]string{"", "start", "end"}, shard.IndexLocation):
		return e, errUnsupported("index location", shard.IndexLocation)
	}
	return e, nil
}

// parseCodecs accepts the codec "bytes", optionally followed by "zstd".
func parseCodecs(shape tensor.Shape, codecs []extension) (encoding, error) {
	if len(codecs) == 0 {
		return encoding{}, fault.Malformed("it lists no codecs")
	}
	for i, codec := range codecs {
		if i > 1 || codec.Name != []string{"bytes", "zstd"}[i] {
			return encoding{}, errUnsupported("codec", codec.Name)
		}
	}
	endian := codecs[0].Configuration.Endian
	if !slices.Contains([]string{"", "little", "big"}, endian) {
		return encoding{}, errUnsupported("byte order", endian)
	}
	return encoding{shape: shape, bigEndian: endian == "big", zstd: len(codecs) == 2}, nil
}
