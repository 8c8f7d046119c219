package pickle

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/fault"
)

const (
	opStop          = '.'
	highestProtocol = 5
	// Printing an integer takes more than linear time. NumPy's random states have 16 bytes.
	maxIntegerBytes = 4096
)

// execute carries out one opcode. The comments give the names that pickletools has for them.
func (d *Decoder) execute(opcode byte) {
	switch opcode {
	case 0x80: // PROTO
		if protocol := d.uint(1); protocol > highestProtocol {
			d.fail(fault.Unsupported("pickle protocol %d; the highest known is %d", protocol, highestProtocol))
		}
	case 0x95: // FRAME
		d.take(8)
	case '(': // MARK
		d.marks = append(d.marks, len(d.stack))
		d.fail(markLimit.Check(uint64(len(d.marks))))
	case '0': // POP
		if len(d.stack) > d.floor() {
			d.pop()
		} else {
			d.popMarked()
		}
	case '1': // POP_MARK
		d.popMarked()
	case '2': // DUP
		d.push(d.top())

	case 'N': // NONE
		d.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		d.push(opcode == 0x88)
	case 'K': // BININT1
		d.push(int64(d.uint(1)))
	case 'M': // BININT2
		d.push(int64(d.uint(2)))
	case 'J': // BININT
		d.push(int64(int32(d.uint(4))))
	case 0x8a: // LONG1
		d.pushLong(d.uint(1))
	case 0x8b: // LONG4
		d.pushLong(d.uint(4))
	case 'I', 'L': // INT, LONG
		d.pushDecimal(d.line())
	case 'F': // FLOAT
		d.pushFloat(d.line())
	case 'G': // BINFLOAT
		d.push(math.Float64frombits(binary.BigEndian.Uint64(d.take(8))))

	case 0x8c: // SHORT_BINUNICODE
		d.pushString(d.counted(1, Text))
	case 'X': // BINUNICODE
		d.pushString(d.counted(4, Text))
	case 0x8d: // BINUNICODE8
		d.pushString(d.counted(8, Text))
	case 'C': // SHORT_BINBYTES
		d.pushString(d.counted(1, Bytes))
	case 'B': // BINBYTES
		d.pushString(d.counted(4, Bytes))
	case 0x8e, 0x96: // BINBYTES8, BYTEARRAY8
		d.pushString(d.counted(8, Bytes))
	case 'U': // SHORT_BINSTRING
		d.pushString(d.counted(1, Python2))
	case 'T': // BINSTRING
		d.pushString(d.counted(4, Python2))
	case 'V': // UNICODE
		d.pushString(d.escaped(Text))
	case 'S': // STRING
		d.pushString(d.escaped(Python2))

	case ')': // EMPTY_TUPLE
		d.pushTuple(nil)
	case 0x85, 0x86, 0x87: // TUPLE1, TUPLE2, TUPLE3
		d.pushTuple(d.popN(int(opcode - 0x84)))
	case 't', 0x91: // TUPLE, FROZENSET
		d.pushTuple(d.popMarked())
	case ']', 0x8f: // EMPTY_LIST, EMPTY_SET
		d.pushContainer(&List{})
	case 'l': // LIST
		d.pushContainer(&List{slices.Clone(d.popMarked())})
	case '}': // EMPTY_DICT
		d.pushContainer(&Dict{})
	case 'd': // DICT
		pairs := slices.Clone(d.popMarked())
		d.pushContainer(&Dict{})
		d.addPairs(pairs)
	case 'a': // APPEND
		d.addItems(d.popN(1))
	case 'e', 0x90: // APPENDS, ADDITEMS
		d.addItems(d.popMarked())
	case 's': // SETITEM
		d.addPairs(d.popN(2))
	case 'u': // SETITEMS
		d.addPairs(d.popMarked())

	case 'p': // PUT
		d.put(d.decimalIndex())
	case 'g': // GET
		d.get(d.decimalIndex())
	case 'q': // BINPUT
		d.put(d.uint(1))
	case 'r': // LONG_BINPUT
		d.put(d.uint(4))
	case 0x94: // MEMOIZE
		d.put(d.memoLength)
	case 'h': // BINGET
		d.get(d.uint(1))
	case 'j': // LONG_BINGET
		d.get(d.uint(4))

	case 'c': // GLOBAL
		d.pushGlobal(d.line(), d.line())
	case 0x93: // STACK_GLOBAL
		names := d.popN(2)
		d.pushGlobal(Str(names[0]), Str(names[1]))
	case 'R', 0x81: // REDUCE, NEWOBJ
		args := d.popArgs()
		d.pushObject(d.pop(), args)
	case 0x92: // NEWOBJ_EX
		keywords, args := d.pop(), d.popArgs()
		d.spend(valueCost * int64(len(args)))
		d.pushObject(d.pop(), append(slices.Clip(args), keywords))
	case 'o': // OBJ
		if values := slices.Clone(d.popMarked()); len(values) > 0 {
			d.pushObject(values[0], values[1:])
		} else {
			d.malformed("an object without a class")
		}
	case 'i': // INST
		args := slices.Clone(d.popMarked())
		d.pushGlobal(d.line(), d.line())
		d.pushObject(d.pop(), args)
	case 'b': // BUILD
		state := d.pop()
		if object, ok := d.top().(*Object); ok {
			object.State = state
			if d.options.Shrink != nil {
				d.shrink(object)
			}
		} else {
			d.malformed("a state for what is no object")
		}
	case 'Q': // BINPERSID
		d.pushPersistent(d.pop())

	case 'P', 0x82, 0x83, 0x84, 0x97, 0x98: // PERSID, EXT1, EXT2, EXT4, NEXT_BUFFER, READONLY_BUFFER
		d.fail(fault.Unsupported("pickle opcode %#02x, which refers to an object, "+
			"a class or a buffer outside the pickle", opcode))
	default:
		d.malformed("the unknown opcode 0x" + strconv.FormatUint(uint64(opcode), 16))
	}
}

func (d *Decoder) pushPersistent(v Value) {
	if d.options.Persistent != nil && d.err == nil {
		var err error
		v, err = d.options.Persistent(v)
		d.fail(err)
	}
	d.spend(stringCost)
	d.push(v)
}

// pushLong reads a little-endian integer in two's complement.
func (d *Decoder) pushLong(length uint64) {
	if length > maxIntegerBytes {
		d.fail(fault.Unsupported("its pickle has an integer of %d bytes", length))
		return
	}
	digits := slices.Clone(d.take(int(length)))
	slices.Reverse(digits)
	n := new(big.Int).SetBytes(digits)
	if length > 0 && digits[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*length)))
	}
	d.pushInteger(n)
}

func (d *Decoder) pushDecimal(line string) {
	if line == "00" || line == "01" {
		d.push(line == "01")
	} else if n, ok := new(big.Int).SetString(strings.TrimSuffix(line, "L"), 10); ok {
		d.pushInteger(n)
	} else {
		d.malformed("a broken integer")
	}
}

func (d *Decoder) pushFloat(line string) {
	number, err := strconv.ParseFloat(line, 64)
	if err != nil {
		d.malformed("a broken float")
	}
	d.push(number)
}

func (d *Decoder) decimalIndex() uint64 {
	index, err := strconv.ParseUint(d.line(), 10, 64)
	if err != nil {
		d.malformed("a broken memo index")
	}
	return index
}

func (d *Decoder) pushInteger(n *big.Int) {
	if n.IsInt64() {
		d.push(n.Int64())
		return
	}
	d.spend(stringCost + int64(n.BitLen()))
	d.push(n)
}
