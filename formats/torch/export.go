package torch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/parse/pickle"
)

// exportMarks are members that only torch.export.save writes: the first since PyTorch 2.8, the second before it.
var exportMarks = []string{"archive_format", "serialized_exported_program.json"}

// exportTypes are the ScalarType numbers of torch/_export/serde/schema.py.
var exportTypes = map[int]string{
	1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
	9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16",
	29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu",
	34: "uint32", 35: "uint64",
}

const stridedLayout = 7

// payload describes a weight or a constant.
type payload struct {
	Path    string `json:"path_name"`
	Pickled bool   `json:"use_pickle"`
	Meta    struct {
		DType, Layout  int
		Sizes, Strides []symInt
		Offset         symInt `json:"storage_offset"`
	} `json:"tensor_meta"`
}

// symInt is PyTorch's SymInt. Value is nil for a symbolic expression.
type symInt struct {
	Value *int64 `json:"as_int"`
}

// exported reads a .pt2 archive.
type exported struct {
	checkpoint
	*walker
	members zipped
	plain   map[string]any
	budget  int64 // the bytes that inner files may still total; it stops one member from being parsed many times
}

func walkExported(w *walker, members []*archive.Member) (any, error) {
	z, err := under(members, exportMarks...)
	if err != nil {
		return nil, err
	}
	e := exported{
		checkpoint: checkpoint{find: z.find},
		walker:     w,
		members:    z,
		plain:      map[string]any{},
		budget:     w.file.Size(),
	}
	if z["archive_format"] == nil {
		if err := e.dict("serialized_state_dict.pt", "serialized_state_dict.json"); err != nil {
			return nil, err
		}
		return e.plain, e.dict("serialized_constants.pt", "serialized_constants.json")
	}
	if err := e.readByteOrder(); err != nil {
		return nil, err
	}
	programs := z.between("models/", ".json")
	compiled := z.between("data/aotinductor/", "/")
	if len(programs) == 0 {
		return nil, fault.Unsupported("this .pt2 archive holds no exported program, " +
			"and what AOTInductor compiles is not read; save the program with torch.export.save")
	}
	for _, program := range programs {
		if len(programs) > 1 {
			w.path = []string{program}
		}
		for _, kind := range []string{"weights", "constants"} {
			if err := e.payloads(program, kind); err != nil {
				return nil, err
			}
		}
	}
	for _, program := range compiled {
		if _, found := slices.BinarySearch(programs, program); !found {
			w.path = []string{program}
			w.add(dense(unreadable(tensor.Unknown("unknown"), nil,
				"AOTInductor compiled this program, and its weights are not read")), nil)
		}
	}
	return e.plain, w.err
}

// between returns the distinct texts that lie between prefix and separator in the members' names, sorted.
func (z zipped) between(prefix, separator string) []string {
	found := map[string]bool{}
	for name := range z {
		rest, inside := strings.CutPrefix(name, prefix)
		if middle, _, ends := strings.Cut(rest, separator); inside && ends {
			found[middle] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// payloads reads a program's weights or its constants.
func (e *exported) payloads(program, kind string) error {
	folder := "data/" + kind + "/"
	name := folder + program + "_" + kind + "_config.json"
	table, _ := e.find(name)
	if table == nil || e.members[folder+program+".pt"] != nil { // PyTorch 2.8
		return e.dict(folder+program+".pt", name)
	}
	e.spend(int(min(table.size, limit.HeaderBytes.Max*4)))
	if e.err != nil {
		return e.err
	}
	text, err := table.read(table.size)
	if err != nil {
		return err
	}
	var parsed struct{ Config map[string]payload }
	if err := json.Unmarshal(text, &parsed); err != nil || parsed.Config == nil {
		return fault.Malformed("the member %.100q: %w", name, cmp.Or(err, errors.New(`it has no "config"`)))
	}
	for _, key := range slices.Sorted(maps.Keys(parsed.Config)) {
		p := parsed.Config[key]
		data := e.members[folder+p.Path]
		if data == nil {
			return fault.Malformed("the member %.100q, which holds %.100q, is missing", folder+p.Path, key)
		}
		e.path = append(e.path, key)
		if !p.Pickled {
			part, err := e.raw(p, data)
			e.add(dense(part), err)
		} else if err := e.inner(data); errors.Is(err, tensor.ErrUnsupported) {
			e.add(dense(tensor.Part{DType: tensor.Unknown("unknown"), Err: err}), nil)
		} else {
			e.fail(err)
		}
		e.path = e.path[:len(e.path)-1]
		if e.err != nil {
			break
		}
	}
	return e.err
}

// raw describes a tensor whose storage is a member.
func (e *exported) raw(p payload, data *archive.Member) (part tensor.Part, err error) {
	class := &pickle.Global{Name: "torch." + cmp.Or(exportTypes[p.Meta.DType], "ScalarType"+strconv.Itoa(p.Meta.DType))}
	s := &storage{region: data, size: data.Size, element: elementOf(class), bigEndian: e.bigEndian}
	shape, err := Shape(tupleOf(p.Meta.Sizes...))
	count, _ := shape.Elements()
	switch {
	case err != nil:
		return part, err
	case p.Meta.Layout != stridedLayout:
		return unreadable(s.element.dtype, shape, "its layout, number %d, is not strided", p.Meta.Layout), nil
	case data.Size == 0 && count > 0: // torch.export.load would invent zeros
		why := fault.NoData("it was exported from a fake or meta tensor, without data")
		return tensor.Part{DType: s.element.dtype, Shape: shape, Err: why}, nil
	}
	offset := tupleOf(p.Meta.Offset).Items[0]
	return e.strided([]pickle.Value{s, offset, tupleOf(p.Meta.Sizes...), tupleOf(p.Meta.Strides...)}, nil, nil)
}

// tupleOf converts numbers to a pickle tuple. A symbolic expression becomes None.
func tupleOf(numbers ...symInt) *pickle.Tuple {
	items := make([]pickle.Value, len(numbers))
	for i, n := range numbers {
		if n.Value != nil {
			items[i] = *n.Value
		}
	}
	return &pickle.Tuple{Items: items}
}

// dict reads a state dict that torch.save wrote to the member of either name.
func (e *exported) dict(name, otherName string) error {
	data := cmp.Or(e.members[name], e.members[otherName])
	if data == nil {
		return fault.Malformed("it has neither the member %.100q nor %.100q", name, otherName)
	}
	if data.Size == 0 {
		return nil
	}
	return e.inner(data)
}

// inner walks a member that torch.save or pickle.dump wrote.
func (e *exported) inner(data *archive.Member) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the member %.100q: %w", data.Name, err)
		}
	}()
	file, err := fileWithin(data, 0, data.Size)
	if err != nil {
		return err
	}
	e.budget -= data.Size
	if e.budget < 0 {
		return fault.Malformed("it overlaps another, or is used twice")
	}
	first := len(e.tensors)
	plain, err := walkInner(e.walker, file)
	if values, isMap := plain.(map[string]any); isMap && len(e.path) == 0 {
		maps.Copy(e.plain, values)
	} else if err == nil && plain != (absent{}) {
		e.plain[e.name()] = plain
	}
	return cmp.Or(file.rebase(e.tensors[first:]), err)
}

func walkInner(w *walker, file tensor.File) (any, error) {
	if zipped, err := isZip(file); err != nil {
		return nil, err
	} else if !zipped {
		return walkPickles(w, file)
	}
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	return walkSaved(w, members)
}
