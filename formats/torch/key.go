package torch

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"tensorfs/internal/parse/pickle"
)

const maxKeyItems = 16

// keyName turns a dict's key into a segment of a tensor name. A tuple's items are joined with dots, like nested keys.
func keyName(key pickle.Value, position int) string {
	tuple, ok := key.(*pickle.Tuple)
	if !ok || len(tuple.Items) == 0 || len(tuple.Items) > maxKeyItems {
		return simpleKeyName(key, position)
	}
	segments := make([]string, len(tuple.Items))
	for i, item := range tuple.Items {
		segments[i] = simpleKeyName(item, position)
	}
	return strings.Join(segments, ".")
}

// simpleKeyName names a key that is not a tuple. An object, such as a parameter that is a key in an optimizer's state,
// is named by its position in the dict.
func simpleKeyName(key pickle.Value, position int) string {
	switch key := key.(type) {
	case nil:
		return "None"
	case bool:
		if key {
			return "True"
		}
		return "False"
	case int64, float64, *big.Int:
		return fmt.Sprint(key)
	case *pickle.Global:
		return key.Name
	case *pickle.String:
		if key.Length <= pickle.MaxString {
			return key.Value
		}
	case *pickle.Object:
		if data, ok := byteString(at(key.Args, 1)); ok && className(key) == numpyScalar {
			return fmt.Sprint(scalar(key.Args[0], data))
		}
		if data, ok := byteString(key); ok {
			return string(bytesOf(data))
		}
	}
	return strconv.Itoa(position)
}
