package gguf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/jsontext"
)

// zeroValues gives the Go type of each kind.
var zeroValues = map[Kind]any{
	Uint8: uint8(0), Uint16: uint16(0), Uint32: uint32(0), Uint64: uint64(0),
	Int8: int8(0), Int16: int16(0), Int32: int32(0), Int64: int64(0),
	Float32: float32(0), Float64: float64(0), Bool: false, String: "",
}

// typeOf returns the type that a key has in the source, else in llama.cpp, else the first that holds the value.
func typeOf(source *Source, metadata map[string]any, key string, value any) (Type, error) {
	switch {
	case slices.Contains(splitKeys, key):
		return Type{}, errors.New("it describes split files, and the output is one file")
	case key == "" || int64(len(key)) > limit.NameBytes.Max:
		return Type{}, fmt.Errorf("a key needs 1 to %d bytes", limit.NameBytes.Max)
	}
	if i := slices.IndexFunc(source.Keys, func(stored Key) bool { return stored.Name == key }); i >= 0 {
		return source.Keys[i].Type, nil
	}
	architecture, _ := metadata["general.architecture"].(string)
	switch typed, isKnown := knownType(key, architecture); {
	case isKnown && typed == unsure:
		return typed, errors.New("the file lacks it, and llama.cpp wants a type for it that depends on the model; " +
			"add it with the gguf package")
	case isKnown:
		return typed, nil
	}
	for _, kind := range []Kind{String, Bool, Int32, Int64, Uint64, Float64} {
		typed := Type{Kind: kind, IsArray: reflect.ValueOf(value).Kind() == reflect.Slice}
		if _, err := fit(key, typed, value, nil); err == nil {
			return typed, nil
		}
	}
	return Type{}, errors.New("GGUF holds only text, numbers, bools, and arrays of one of these")
}

// decode reads an array as JSON, and a single number or bool as people type it.
func decode(text string, typed Type) (value any, err error) {
	if truth, err := strconv.ParseBool(text); err == nil && typed == (Type{Kind: Bool}) {
		return truth, nil
	}
	if !typed.IsArray {
		return json.Number(text), nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err = decoder.Decode(&value); err != nil {
		return nil, err
	}
	_, err = decoder.Token()
	if !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the array")
	}
	return value, nil
}

// fit converts a value to the Go type that the parser gives a key of that type.
// stored is the value that the key has in the source, or nil.
func fit(key string, typed Type, value, stored any) (any, error) {
	if typed.Kind == Array {
		return nil, errors.New("it is an array of arrays, which can only be kept or removed")
	}
	one := reflect.New(reflect.TypeOf(zeroValues[typed.Kind])).Elem()
	given := reflect.ValueOf(value)
	fits := typed.IsArray == (given.Kind() == reflect.Slice)
	if fits && !typed.IsArray {
		fits = set(one, value)
	}
	switch {
	case !fits:
		return nil, fmt.Errorf("%s does not fit its type, %s", shown(value), typed)
	case key == AlignmentKey && (!one.CanUint() || !isValidAlignment(one.Uint())):
		return nil, fmt.Errorf("%s is not a power of two from 8, as a uint32", shown(value))
	case !typed.IsArray:
		return one.Interface(), nil
	}
	element := one.Type()
	if typed.Kind == Uint8 {
		element = reflect.TypeFor[uint16]() // a []uint8 would stand for a byte string
	}
	all := reflect.MakeSlice(reflect.SliceOf(element), given.Len(), given.Len())
	texts, _ := stored.([]string)
	for i := range given.Len() {
		item := given.Index(i).Interface()
		if i < len(texts) && item == string([]rune(texts[i])) {
			item = texts[i] // JSON has replaced the bytes of a token that is not UTF-8
		}
		fits := set(one, item)
		if !fits {
			return nil, fmt.Errorf("%s, at index %d, does not fit its type, %s", shown(item), i, typed)
		}
		all.Index(i).Set(one.Convert(element))
	}
	return all.Interface(), nil
}

func isValidAlignment(n uint64) bool { return n >= 8 && n <= math.MaxUint32 && n&(n-1) == 0 }

// set assigns a value, and reports whether it fits. A float may be rounded, but not to zero or infinity.
func set(to reflect.Value, value any) bool {
	text, isText := value.(string)
	truth, isBool := value.(bool)
	switch {
	case to.Kind() == reflect.String:
		to.SetString(text)
		return isText
	case to.Kind() == reflect.Bool:
		to.SetBool(truth)
		return isBool
	case !isText:
		text = formatValue(value)
	case !slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, text): // as __metadata__.json has them
		return false
	}
	switch bits := to.Type().Bits(); {
	case to.CanInt():
		n, err := strconv.ParseInt(text, 10, bits)
		to.SetInt(n)
		return err == nil
	case to.CanUint():
		n, err := strconv.ParseUint(text, 10, bits)
		to.SetUint(n)
		return err == nil
	default:
		f, err := strconv.ParseFloat(strings.Trim(text, `"`), bits)
		to.SetFloat(f)
		digits, _, _ := strings.Cut(strings.ToLower(text), "e")
		return err == nil && (f != 0 || !strings.ContainsAny(digits, "123456789"))
	}
}

func formatValue(value any) string {
	if typed, isTyped := value.(json.Number); isTyped {
		return string(typed)
	}
	return string(jsontext.Append(nil, value))
}

// shown quotes a value for a message.
func shown(value any) string { return fmt.Sprintf("`%.40s`", formatValue(value)) }
