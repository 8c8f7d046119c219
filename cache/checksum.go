package cache

import (
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"tensorfs/internal/lru"
	"tensorfs/internal/parallel"
)

// A checksum is the CRC-32C of an entry, without the usual inversions at its start and its end.
//
// Without them a CRC is linear: that of the whole is the XOR of those of its pieces, each taken as if zeros filled
// the rest of the entry. So a fill can write in any order, and its bytes need not be read back.
type checksum struct {
	size  int64 // of the entry
	value atomic.Uint32
}

// add takes in the piece of the entry at offset. It is safe for concurrent use, and each byte must be added once.
func (c *checksum) add(piece []byte, offset int64) {
	crc := ^crc32.Update(^uint32(0), crc32.MakeTable(crc32.Castagnoli), piece)
	crc = appendZeros(crc, c.size-offset-int64(len(piece)))
	for {
		old := c.value.Load()
		if c.value.CompareAndSwap(old, old^crc) {
			return
		}
	}
}

// appendZeros returns what crc becomes when count zero bytes follow: crc times x to the power of 8*count.
func appendZeros(crc uint32, count int64) uint32 {
	const x8 = 1 << (31 - 8)
	for power := uint32(x8); count > 0; count >>= 1 {
		if count&1 != 0 {
			crc = multiply(crc, power)
		}
		power = multiply(power, power)
	}
	return crc
}

// multiply multiplies two polynomials modulo that of CRC-32C. As in package crc32, the highest bit is x⁰.
func multiply(a, b uint32) uint32 {
	var product uint32
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}

// readBufferSize is small enough for the bytes to stay in a core's own cache between reading and summing.
const readBufferSize = 256 << 10

var readBuffers = sync.Pool{New: func() any { return new([readBufferSize]byte) }}

// checksumOf reads size bytes, on all cores, and returns their checksum.
func checksumOf(file io.ReaderAt, size int64) (uint32, error) {
	const rangeSize = 16 << 20
	sum := checksum{size: size}
	ranges := int((size + rangeSize - 1) / rangeSize)
	err := parallel.Each(ranges, runtime.GOMAXPROCS(0), func(i int) error {
		buffer := readBuffers.Get().(*[readBufferSize]byte)
		defer readBuffers.Put(buffer)
		start := int64(i) * rangeSize
		end := min(start+rangeSize, size)
		for offset := start; offset < end; offset += readBufferSize {
			piece := buffer[:min(readBufferSize, end-offset)]
			if _, err := file.ReadAt(piece, offset); err != nil {
				return err
			}
			sum.add(piece, offset)
		}
		return nil
	})
	return sum.value.Load(), err
}

// An entryVersion is one state of an entry's file. A cache never changes a finished entry or its time,
// so another version means that someone else has.
type entryVersion struct {
	hash     string
	inode    uint64
	size     int64
	modified int64
}

func versionOf(hash string, info fs.FileInfo) entryVersion {
	inode := info.Sys().(*syscall.Stat_t).Ino
	return entryVersion{hash: hash, inode: inode, size: info.Size(), modified: info.ModTime().UnixNano()}
}

// maxVerified bounds the memory of verifiedEntries. A forgotten entry is only read once more.
const maxVerified = 1 << 12

// verifiedEntries remembers the checksums of the entries that this process has written or read through.
type verifiedEntries struct {
	mu   sync.Mutex
	sums *lru.Cache[entryVersion, uint32]
}

func (v *verifiedEntries) add(version entryVersion, sum uint32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sums.Add(version, sum, 1)
}

// checksumOf returns the checksum of an entry's bytes, which it reads unless it knows this version.
func (v *verifiedEntries) checksumOf(file *os.File, version entryVersion) (uint32, error) {
	v.mu.Lock()
	sum, known := v.sums.Get(version)
	v.mu.Unlock()
	if known {
		return sum, nil
	}
	sum, err := checksumOf(file, version.size)
	if err == nil {
		v.add(version, sum)
	}
	return sum, err
}
