package chunks

import (
	"math/bits"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

// extensible is an array whose first entries are in its index block. The rest are in groups of data blocks, each
// group twice the size of the one before. The index block points to the data blocks of the first groups, and to
// a secondary block for each of the others.
type extensible struct {
	*array
	set                  int64 // one more than the highest entry that was set
	inline               int64 // the number of entries in the index block
	smallest             int64 // the number of entries in the first data block
	directGroups, groups int
	head                 int64  // the header size of a data block or a secondary block
	entries              []byte // the index block's own entries
	direct               []byte // the addresses of the first groups' data blocks
	further              []byte // the addresses of the secondary blocks
}

func (a *array) openExtensible() (lookup, error) {
	header, err := a.block(a.address, "EAHD", int64(6+6*a.LengthSize+a.OffsetSize))
	if err != nil {
		return nil, err
	}
	f := a.fields(header)
	entrySize := f.Uint(1)
	indexBits := int(f.Uint(1))
	inline := f.Uint(1)
	smallest := f.Uint(1)
	pointers := f.Uint(1)
	if err := a.setSizes(entrySize, f.Uint(1)); err != nil {
		return nil, err
	}
	f.Take(4 * a.LengthSize)
	e := extensible{
		array: a, set: int64(f.Length()), inline: int64(inline), smallest: int64(smallest),
		directGroups: 2 * bits.TrailingZeros64(pointers), groups: 1 + indexBits - bits.TrailingZeros64(smallest),
		head: int64(a.OffsetSize + (indexBits+7)/8),
	}
	if bits.OnesCount64(smallest) != 1 || bits.OnesCount64(pointers) != 1 || indexBits > 62 ||
		e.groups < e.directGroups || e.set < 0 {
		return nil, fault.Corrupt("the chunk index at %d has impossible parameters", a.address)
	}
	f.Take(a.LengthSize)
	address := f.Address()
	if address == field.Undefined {
		e.set = 0
		return e.find, nil
	}
	entries, direct := int(inline*entrySize), 2*int(pointers-1)*a.OffsetSize
	body, err := a.block(address, "EAIB", int64(entries+direct+(1+e.groups-e.directGroups)*a.OffsetSize))
	f = a.fields(body)
	f.Take(a.OffsetSize)
	e.entries = f.Take(entries)
	e.direct = f.Take(direct)
	e.further = f.Take(f.Left())
	return e.find, err
}

func (e *extensible) find(i int64) ([]byte, error) {
	if i >= e.set {
		return nil, nil
	}
	if i < e.inline {
		return e.entries[i*e.entrySize:][:e.entrySize], nil
	}
	i -= e.inline
	group := bits.Len64(uint64(i/e.smallest+1)) - 1
	if group >= e.groups {
		return nil, fault.Corrupt("the chunk index claims %d entries, more than it can hold", e.set)
	}
	i -= (1<<group - 1) * e.smallest
	b := dataBlock{signature: "EADB", head: e.head, entries: e.smallest << ((group + 1) / 2)}
	nth, i := i/b.entries, i%b.entries
	if group < e.directGroups {
		for earlier := range group {
			nth += 1 << (earlier / 2)
		}
		b.address = e.pointer(e.direct, nth)
	} else {
		secondary := e.pointer(e.further, int64(group-e.directGroups))
		if secondary == field.Undefined {
			return nil, nil
		}
		var pages, bitmap int64
		blocks := int64(1) << (group / 2)
		if b.entries > e.pageEntries {
			pages = b.entries / e.pageEntries
			bitmap = blocks * ceilDiv(pages, 8)
		}
		body, err := e.block(secondary, "EASB", e.head+bitmap+blocks*int64(e.OffsetSize))
		if err != nil || pages > 0 && !bit(body[e.head:], nth*pages+i/e.pageEntries) {
			return nil, err
		}
		b.address = e.pointer(body[e.head+bitmap:], nth)
	}
	if b.address == field.Undefined {
		return nil, nil
	}
	return e.record(b, i)
}

func (e *extensible) pointer(table []byte, i int64) uint64 {
	return e.fields(table[i*int64(e.OffsetSize):]).Address()
}
