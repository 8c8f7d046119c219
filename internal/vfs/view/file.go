package view

import (
	"sync"

	"tensorfs/internal/array"
)

// A File is a model laid out as one file: a header, and then a sequence of pieces.
type File struct {
	*array.Array
	Header []byte
	// Piece makes one of the pieces.
	Piece    func(i int) *array.Array
	describe func(i int) (name string, size int64)
	ends     []int64 // of each piece, from the header's end
}

func newFile(
	header []byte, pieces int, describe func(int) (name string, size int64), piece func(int) *array.Array,
) *File {
	f := &File{Header: header, Piece: piece, describe: describe, ends: make([]int64, pieces)}
	var end int64
	for i := range f.ends {
		_, size := describe(i)
		end += size
		f.ends[i] = end
	}
	f.Array = array.Prefix(header, array.Concat(f.ends, func(i int) *array.Array {
		if name := f.Name(i); name != "" {
			return piece(i).Labelled(name)
		}
		return piece(i)
	}))
	return f
}

// Pieces returns how many pieces follow the header.
func (f *File) Pieces() int { return len(f.ends) }

// Name returns the name of the tensor in a piece, or "" if the piece is no tensor.
func (f *File) Name(i int) string {
	name, _ := f.describe(i)
	return name
}

// neighbourBytes is how much of the neighbouring tensors a reader of one
// tensor may touch, through shared pages and the kernel's readahead.
const neighbourBytes = 4 << 20

// Watch returns a function to call with each read of one open file. Once the reader is seen to use
// several tensors, that function calls wanted with the name of each tensor that the reader gets to.
func (f *File) Watch(wanted func(name string)) func(offset, length int64) {
	headerSize := int64(len(f.Header))
	var mu sync.Mutex
	var total, largest int64     // the bytes read from all pieces, and from the piece that was read most
	bytesRead := map[int]int64{} // by piece, until that is reported
	isReported := make([]bool, len(f.ends))
	return func(offset, length int64) {
		mu.Lock()
		defer mu.Unlock()
		for at, end := max(offset-headerSize, 0), offset+length-headerSize; at < end; {
			i := array.PieceAt(f.ends, at)
			n := min(end, f.ends[i]) - at
			at += n
			if isReported[i] {
				continue
			}
			name, size := f.describe(i)
			bytesRead[i] += n
			total += n
			largest = max(largest, bytesRead[i])
			if bytesRead[i] < min(size, neighbourBytes) || total-largest <= neighbourBytes {
				continue
			}
			isReported[i] = true
			delete(bytesRead, i)
			if name != "" {
				wanted(name)
			}
		}
	}
}
