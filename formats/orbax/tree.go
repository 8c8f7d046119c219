package orbax

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/flax"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
)

// A tree is the structure of a checkpoint, and the values that are not in zarr.
type tree struct {
	arrays     []string          // the names of the leaves that are zarr arrays
	types      map[string]string // of the arrays, as Orbax's handlers name them
	aggregated []tensor.Tensor
	metadata   map[string]any

	zarr                     int
	usesOCDBT, storesAllData bool
}

// A leafMetadata describes one leaf in _METADATA.
type leafMetadata struct {
	Keys  []struct{ Key any } `json:"key_metadata"`
	Value struct {
		Type      string `json:"value_type"`
		IsSkipped bool   `json:"skip_deserialize"`
	} `json:"value_metadata"`
}

// emptyValue returns the value of a leaf whose type stores no data, such as an empty dict.
func emptyValue(kind string) (value any, isEmpty bool) {
	switch kind {
	case "Dict", "NamedTuple":
		return map[string]any{}, true
	case "List", "Tuple":
		return []any{}, true
	}
	return nil, kind == "None" || kind == "placeholder"
}

type treeReader struct {
	*training.Folder
	tree
	texts map[string]any // _strings.json
}

func readTree(f *training.Folder) (*tree, error) {
	r := &treeReader{Folder: f, tree: tree{types: map[string]string{}, metadata: map[string]any{}, zarr: 2}}
	hasTree, treeErr := has(f, treeFile)
	hasAggregate, aggregateErr := has(f, Aggregate)
	err := cmp.Or(treeErr, aggregateErr, r.readStrings())
	if err == nil && !hasTree && !hasAggregate {
		err = fault.Malformed("it has neither %s nor an older Orbax's file %q, so its tree is not known; "+
			"the save may not have ended", f.Path(treeFile), Aggregate)
	}
	if err == nil && hasAggregate {
		err = r.readAggregate()
	}
	if err == nil && hasTree {
		err = r.readLeaves()
	}
	r.arrays = slices.SortedFunc(maps.Keys(r.types), names.Compare)
	return &r.tree, err
}

func (r *treeReader) readStrings() error {
	if found, err := has(r.Folder, stringsFile); !found {
		return err
	}
	text, err := r.ReadFile(stringsFile, limit.HeaderBytes)
	if err == nil && json.Unmarshal(text, &r.texts) != nil {
		return r.About(stringsFile, fault.Malformed("it is not a JSON object"))
	}
	return err
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// text returns the string that _strings.json holds for a leaf. Orbax treats the leaf's name as a JSON pointer.
func (r *treeReader) text(name string) (string, bool) {
	keys := strings.Split(name, "/")
	for i := range keys {
		keys[i] = pointerEscapes.Replace(keys[i])
	}
	text, isText := find(r.texts, keys).(string)
	return text, isText
}

func (r *treeReader) readAggregate() error {
	file, err := r.Open(Aggregate)
	if err != nil {
		return err
	}
	header, elsewhere, err := flax.ParseTree(file)
	if err != nil {
		return r.About(Aggregate, err)
	}
	r.aggregated, r.metadata = header.Tensors, header.Metadata
	for _, leaf := range elsewhere {
		if text, isText := r.text(leaf.Name); isText {
			put(r.metadata, leaf.Keys, text)
		} else {
			r.types[leaf.Name] = ""
		}
	}
	return nil
}

func (r *treeReader) readLeaves() error {
	text, err := r.ReadFile(treeFile, limit.HeaderBytes)
	if err != nil {
		return err
	}
	var leaves map[string]leafMetadata
	var usesZarr3 bool
	o, err := config.Parse(text)
	if err == nil {
		err = cmp.Or(
			o.Get("tree_metadata", &leaves),
			o.Get("use_ocdbt", &r.usesOCDBT),
			o.Get("use_zarr3", &usesZarr3),
			o.Get("store_array_data_equal_to_fill_value", &r.storesAllData),
			limit.Tensors.Check(uint64(len(leaves))),
		)
	}
	if err == nil && leaves == nil {
		err = fault.Malformed(`it has no "tree_metadata", so it is not Orbax's`)
	}
	if usesZarr3 {
		r.zarr = 3
	}
	aggregated := map[string]bool{}
	for _, t := range r.aggregated {
		aggregated[t.Name] = true
	}
	for _, key := range slices.Sorted(maps.Keys(leaves)) {
		err = cmp.Or(err, r.add(leaves[key], aggregated))
	}
	if _, isTaken := r.metadata[customKey]; o.Has(customKey) && !isTaken {
		r.metadata[customKey] = customMetadata(o.Text(customKey))
	}
	return r.About(treeFile, err)
}

const customKey = "custom_metadata"

// customMetadata decodes JSON. If that fails, as it does for the NaN that Python writes, it returns the text.
func customMetadata(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return text
	}
	return value
}

// add records a leaf, unless the aggregate file has already given its value.
func (r *treeReader) add(e leafMetadata, aggregated map[string]bool) error {
	keys := make([]string, len(e.Keys))
	for i, each := range e.Keys {
		switch key := each.Key.(type) {
		case string:
			keys[i] = key
		case float64:
			keys[i] = strconv.FormatFloat(key, 'f', -1, 64)
		default:
			return fault.Malformed("a key of its tree is neither text nor a number")
		}
	}
	name := strings.Join(keys, ".")
	if err := cmp.Or(limit.Nesting.Check(uint64(len(keys))), limit.NameBytes.Check(uint64(len(name)))); err != nil {
		return err
	}
	empty, isEmpty := emptyValue(e.Value.Type)
	switch text, isText := r.text(name); {
	case aggregated[name] || len(keys) > 0 && find(r.metadata, keys) != nil:
	case isEmpty:
		put(r.metadata, keys, empty)
	case e.Value.IsSkipped:
		return fault.Malformed("the value of %.100q is in the file %s, which is missing or lacks it",
			name, r.Path(Aggregate))
	case e.Value.Type != "string" && !isText:
		r.types[name] = e.Value.Type
	case !isText:
		return fault.Malformed("the string %.100q is in the file %s, which is missing or lacks it",
			name, r.Path(stringsFile))
	default:
		put(r.metadata, keys, text)
	}
	return nil
}

// find returns the value at a path of keys and positions, or nil.
func find(value any, keys []string) any {
	for _, key := range keys {
		dict, _ := value.(map[string]any)
		list, _ := value.([]any)
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(list) {
			value = list[i]
		} else {
			value = dict[key]
		}
	}
	return value
}

// put sets the value at a path, converting the values along the path to dicts.
func put(dict map[string]any, keys []string, value any) {
	for i, key := range keys {
		if i == len(keys)-1 {
			dict[key] = value
			return
		}
		inner := flax.AsDict(dict[key])
		dict[key] = inner
		dict = inner
	}
}
