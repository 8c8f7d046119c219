package dcp

import (
	"cmp"
	"encoding/binary"
	"io"
	"math"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
)

// An index is the parsed content of .metadata.
type index struct {
	version   string
	stateDict []pickle.Value            // alternating names and descriptions of tensors or items
	locations map[int32][]storageRecord // by the id of a name
	names     stringTable               // of tensors and items
	files     stringTable
	ends      []int64 // the least size that each file must have
	budget    int64   // how many more chunks are allowed, since a pickle can share one list among many tensors

	numbers []byte // all offsets and sizes, as varints
	boxes   arena[box]
	keys    arena[key]
	zips    arena[location]
}

// A stringTable gives each distinct string an id, which is its index in all.
type stringTable struct {
	ids map[string]int32
	all []string
}

func (t *stringTable) id(s string) int32 {
	id, known := t.ids[s]
	if !known {
		id = int32(len(t.all))
		t.ids[s] = id
		t.all = append(t.all, s)
	}
	return id
}

// The pickle has three objects for each chunk, and there can be millions of chunks. These compact types replace those
// objects. They hold no pointers and come from arenas, because garbage collection would otherwise double the time.
type (
	// A box is a chunk's offsets and then its sizes.
	box struct{ sides packed }
	// A key is a name, and for a chunk its offsets.
	key struct {
		name    int32
		offsets packed
	}
	// A location is the byte range of one zip in a data file.
	location struct {
		offset, length int64
		file           int32
		zstd           bool
	}
	// A storageRecord is one key and value of the checkpoint's storage_data.
	storageRecord struct {
		key
		location
	}
)

// An arena allocates values in batches, to save an allocation for each.
type arena[T any] []T

func (b *arena[T]) add(v T) *T {
	if len(*b) == cap(*b) {
		*b = make([]T, 0, 256)
	}
	*b = append(*b, v)
	return &(*b)[len(*b)-1]
}

// packed is a range of [index.numbers]. The pickle's memory limit keeps that slice below 4 GiB.
type packed struct{ start, end uint32 }

func appendNumbers(into []byte, numbers []int64) []byte {
	for _, n := range numbers {
		into = binary.AppendUvarint(into, uint64(n))
	}
	return into
}

func (x *index) pack(first, second []int64) packed {
	start := len(x.numbers)
	x.numbers = appendNumbers(appendNumbers(x.numbers, first), second)
	return packed{uint32(start), uint32(len(x.numbers))}
}

func (x *index) unpack(into []int64, p packed) []int64 {
	for rest := x.numbers[p.start:p.end]; len(rest) > 0; {
		n, width := binary.Uvarint(rest)
		into = append(into, int64(n))
		rest = rest[width:]
	}
	return into
}

func (p packed) bytes() int64 { return int64(p.end - p.start) }

func parseIndex(file tensor.File) (*index, error) {
	if err := limit.HeaderBytes.Check(uint64(file.Size())); err != nil {
		return nil, err
	}
	refs, err := pickle.ScanMemoRefs(io.NewSectionReader(file, 0, file.Size()), file.Size())
	if err != nil {
		return nil, err
	}
	x := &index{
		locations: map[int32][]storageRecord{},
		names:     stringTable{ids: map[string]int32{}},
		files:     stringTable{ids: map[string]int32{}},
		budget:    file.Size(),
	}
	root, err := pickle.NewDecoder(io.NewSectionReader(file, 0, file.Size()), file.Size(), pickle.Options{
		Memory: 64<<20 + min(32*file.Size(), 2<<30), MemoRefs: refs, Shrink: x.shrink,
	}).Decode()
	if err != nil {
		return nil, err
	}
	stateDict, hasStateDict := torch.Pairs(torch.Field(root, "state_dict_metadata"))
	storage, hasStorage := torch.Pairs(torch.Field(root, "storage_data"))
	if !hasStateDict || !hasStorage {
		return nil, fault.Malformed("its pickle lacks state_dict_metadata or storage_data, " +
			"so torch.distributed.checkpoint did not write it")
	}
	x.stateDict = stateDict
	x.version = pickle.Str(torch.Field(root, "version"))
	x.ends = make([]int64, len(x.files.all))
	if err := checkVersion(x.version); err != nil {
		return nil, err
	}
	for i := 0; i < len(storage); i += 2 {
		k, isKey := pickle.Shrunk(storage[i]).(*key)
		p, isLocation := pickle.Shrunk(storage[i+1]).(*location)
		if !isKey || !isLocation {
			return nil, fault.Unsupported("entry %d of its storage_data is not a name with a file, "+
				"an offset and a length, as FileSystemWriter saves them", i/2)
		}
		x.locations[k.name] = append(x.locations[k.name], storageRecord{*k, *p})
		x.ends[p.file] = max(x.ends[p.file], p.offset+p.length)
	}
	return x, nil
}

// shrink replaces the pickle's objects for a chunk with a box, a key or a location. It recognises them by their fields,
// because PyTorch has moved the classes and other libraries subclass them. An object that it does not recognise is
// kept, and causes an error only if it is needed later.
func (x *index) shrink(o *pickle.Object) (small pickle.Value, bytes int64, err error) {
	const overhead = 96 // bytes for the value itself and for its slots in the lists that hold it
	if sizes := torch.Field(o, "sizes"); sizes != nil {
		offsets, err := torch.Shape(torch.Field(o, "offsets"))
		if sizes, other := torch.Shape(sizes); cmp.Or(err, other) == nil && len(offsets) == len(sizes) {
			b := x.boxes.add(box{x.pack(offsets, sizes)})
			return b, overhead + b.sides.bytes(), nil
		}
	} else if fqn := torch.Field(o, "fqn"); isText(fqn) {
		name, field := pickle.Str(fqn), torch.Field(o, "offset")
		if offsets, err := torch.Shape(field); err == nil || field == nil {
			before := len(x.names.all)
			k := x.keys.add(key{x.names.id(name), x.pack(offsets, nil)})
			return k, overhead + k.offsets.bytes() + int64((len(x.names.all)-before)*(overhead+len(name))), nil
		}
	} else if path := pickle.Str(torch.Field(o, "relative_path")); path != "" {
		offset, hasOffset := torch.Field(o, "offset").(int64)
		length, hasLength := torch.Field(o, "length").(int64)
		if hasOffset && hasLength && offset >= 0 && length >= 0 && length <= math.MaxInt64-offset {
			zstd, err := isZstd(torch.Field(o, "transform_descriptors"))
			before := len(x.files.all)
			p := x.zips.add(location{offset: offset, length: length, file: x.files.id(path), zstd: zstd})
			return p, overhead + int64((len(x.files.all)-before)*(overhead+len(path))), err
		}
	}
	return nil, 0, nil
}

// isText reports whether v is a string that was short enough to be loaded.
func isText(v pickle.Value) bool {
	s, is := v.(*pickle.String)
	return is && s.Length <= pickle.MaxString
}

func isZstd(descriptors pickle.Value) (bool, error) {
	items, isList := pickle.Items(descriptors)
	if descriptors == nil || isList && len(items) == 0 {
		return false, nil
	}
	if len(items) == 1 && pickle.Str(items[0]) == "stream.zstd/1" {
		return true, nil
	}
	var all []string
	for _, item := range items[:min(len(items), 4)] {
		all = append(all, pickle.Str(item))
	}
	return false, fault.Unsupported("its data went through the extension %.100q; only stream.zstd/1 is read",
		strings.Join(all, ", "))
}
