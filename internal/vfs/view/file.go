package view

import (
	"sync"

	"tensorfs/internal/array"
)

// A File is a model laid out as one file: a header, and then a row of pieces.
type File struct {
	*array.Array
	Header []byte
	// Piece makes one of the pieces.
	Piece    func(i int) *array.Array
	describe func(i int) (name string, size int64)
	ends     []int64 // of each piece, from the header's end
}

func newFile(header []byte, pieces int, describe func(int) (name string, size int64), piece func(int) *array.Array) *File {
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

// Watch returns a function that is to be told of each read of one open file. It tells wanted of the tensors
// that a reader of several goes through. A reader of one also touches its neighbours, by shared pages and the kernel's readahead.
func (f *File) Watch(wanted func(name string)) func(offset, length int64) {
	const readAround = 4 << 20
	start := int64(len(f.Header))
	var mu sync.Mutex
	var all, most int64     // bytes read, and the most from one piece
	read := map[int]int64{} // by piece, until it is found wanted
	told := make([]bool, len(f.ends))
	return func(offset, length int64) {
		mu.Lock()
		defer mu.Unlock()
		for at, end := max(offset-start, 0), offset+length-start; at < end; {
			i := array.PieceAt(f.ends, at)
			n := min(end, f.ends[i]) - at
			if at += n; told[i] {
				continue
			}
			name, size := f.describe(i)
			read[i] += n
			all, most = all+n, max(most, read[i])
			if told[i] = read[i] >= min(size, readAround) && all-most > readAround; told[i] {
				if delete(read, i); name != "" {
					wanted(name)
				}
			}
		}
	}
}
