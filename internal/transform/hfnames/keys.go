package hfnames

import (
	"cmp"
	"math"
	"reflect"
	"strconv"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
)

// keys reads the metadata under an architecture's name, such as "llama.".
// It keeps the first error, and tracks which keys have not been read.
type keys struct {
	prefix string
	values map[string]any
	unread map[string]bool
	err    error
}

// required is the fallback of a key that must be there, and above zero.
const required = -1

func (g *gguf) keys() *keys { return newKeys(g.Header().Metadata, g.family.Name) }

// ggufKeys returns the metadata as it is stored, for the sizes that may differ by layer.
func (g *gguf) ggufKeys() arch.GGUFKeys { return arch.GGUFKeysOf(g.Header().Metadata) }

func newKeys(metadata map[string]any, architecture string) *keys {
	k := &keys{prefix: architecture + ".", values: map[string]any{}, unread: map[string]bool{}}
	for key, value := range metadata {
		if key, isOwn := strings.CutPrefix(key, k.prefix); isOwn {
			k.values[key] = value
			k.unread[key] = true
		}
	}
	return k
}

func (k *keys) failf(format string, args ...any) {
	k.err = cmp.Or(k.err, fault.Unsupported(format, args...))
}

func (k *keys) has(key string) bool { return k.values[key] != nil }

func (k *keys) remove(key string) {
	delete(k.values, key)
	k.ignore(key)
}

// ignore marks keys as read.
func (k *keys) ignore(keys ...string) {
	for _, key := range keys {
		delete(k.unread, key)
	}
}

// number returns a key's value, which must be finite and not negative.
// On an error it returns 1, so that callers can go on and divide by it.
func (k *keys) number(key string, fallback float64) float64 {
	k.ignore(key)
	if !k.has(key) && fallback != required {
		return fallback
	}
	switch n, isNumber := numberOf(k.values[key]); {
	case !k.has(key):
		k.failf("the metadata lacks %s%s", k.prefix, key)
	case !isNumber:
		k.failf("%s%s is not one number", k.prefix, key)
	case !(n >= 0 && n <= math.MaxFloat32) || n == 0 && fallback == required:
		k.failf("%s%s cannot be %v", k.prefix, key, n)
	default:
		return n
	}
	return 1
}

func (k *keys) integer(key string, fallback int64) int64 {
	n := k.number(key, float64(fallback))
	if n != math.Trunc(n) || n > math.MaxUint32 {
		k.failf("%s%s cannot be %v", k.prefix, key, n)
		return 1
	}
	return int64(n)
}

// expect fails if a key has another value than the one that the tensors or the class imply. It may be missing.
func (k *keys) expect(key string, want float64) {
	if got := k.number(key, want); got != want {
		k.failf("%s%s is %v, where the tensors or transformers need %v", k.prefix, key, got, want)
	}
}

// headCounts returns the numbers of query heads and of key heads.
func (k *keys) headCounts() (queries, keys int64) {
	queries = k.integer("attention.head_count", required)
	if !k.has("attention.head_count_kv") {
		return queries, queries
	}
	return queries, k.integer("attention.head_count_kv", required)
}

// numberOf gives a float32 as the short decimal that it was made from, and a bool as 0 or 1.
func numberOf(value any) (n float64, isNumber bool) {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	case v.CanFloat():
		n, err := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits()), 64)
		return n, err == nil
	case v.Kind() == reflect.Bool && v.Bool():
		return 1, true
	default:
		return 0, v.Kind() == reflect.Bool
	}
}
