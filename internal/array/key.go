package array

import (
	"crypto/sha256"
	"fmt"
	"strconv"

	"tensorfs/formats/tensor"
)

// Key identifies the array's bytes: in any process, arrays with equal keys have equal bytes.
// The array must have no Err.
func (a *Array) Key() string { return a.key(false) }

// AppendKey appends [Array.Key] to dst.
func (a *Array) AppendKey(dst []byte) []byte { return a.appendKey(dst, false) }

// key includes digests only if they are verified, so that a mount that verifies never uses a cache entry
// that was written without the check.
func (a *Array) key(verified bool) string { return string(a.appendKey(nil, verified)) }

func (a *Array) appendKey(dst []byte, verified bool) []byte {
	switch {
	case a.stored != nil:
		return appendStoredKey(dst, a.stored, verified)
	case a.inputs == nil:
		return append(dst, "failed"...)
	case a.boxes != nil: // listed in full, a million pieces would make a key of a hundred megabytes
		return fmt.Appendf(dst, "%s[%x]", a.op, a.hashPieces(verified))
	}
	return a.appendDerivedKey(dst, verified)
}

func (a *Array) hashPieces(verified bool) []byte {
	sum := sha256.New()
	fmt.Fprint(sum, a.boxes.Shape, a.boxes.sides)
	var line []byte
	for input := range a.inputs {
		line = append(input.appendKey(line[:0], verified), '\n')
		sum.Write(line)
	}
	return sum.Sum(nil)
}

// appendDerivedKey avoids fmt, since mounting makes the key of every computed tensor.
func (a *Array) appendDerivedKey(dst []byte, verified bool) []byte {
	dst = append(dst, a.op...)
	dst = append(dst, '(')
	for input := range a.inputs {
		dst = input.appendKey(dst, verified)
		dst = append(dst, ' ')
		dst = strconv.AppendInt(dst, int64(len(input.DType)), 10) // an unknown type's name may hold anything
		dst = append(dst, ':')
		dst = append(dst, input.DType...)
		for _, side := range input.Shape {
			dst = append(dst, ' ')
			dst = strconv.AppendInt(dst, side, 10)
		}
		dst = append(dst, ',')
	}
	return append(dst, ')')
}

func appendStoredKey(dst []byte, part *tensor.Part, verified bool) []byte {
	dst = append(dst, fileOf(part).Identity()...)
	dst = append(dst, " range("...)
	dst = strconv.AppendInt(dst, part.Offset, 10)
	dst = append(dst, ',')
	dst = strconv.AppendInt(dst, part.Length, 10)
	dst = append(dst, ')')
	if verified && Checkable(part.Digest) {
		dst = fmt.Appendf(dst, " checked(%q)", part.Digest)
	}
	return dst
}
