package view

import (
	"io"
	"sort"
	"sync"

	"tensorfs/internal/content"
)

// joined reads the data of a safetensors file, and opens members as reads reach them.
type joined struct {
	*Safetensors
	store   *content.Store
	opening func(name string)
	held    *content.Holder[*openMember]

	mu sync.Mutex
	// Bytes served in all, and the most from one member.
	served, most int64
}

type openMember struct {
	content.Reader
	index int

	// Guarded by joined.mu.
	served int64
	told   bool
}

func (r *joined) Size() int64 { return r.start(len(r.members)) }

// at returns the member that holds a byte.
func (r *joined) at(offset int64) int {
	return sort.Search(len(r.ends), func(i int) bool { return r.ends[i] > offset })
}

func (r *joined) PieceEnd(offset int64) int64 { return r.ends[r.at(offset)] }

func (r *joined) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		i := r.at(at)
		if i == len(r.members) {
			return n, io.EOF
		}
		member, err := r.acquire(i)
		if err != nil {
			return n, err
		}
		piece := p[n:][:min(int64(len(p)-n), r.ends[i]-at)]
		got, err := member.Open.ReadAt(piece, at-r.start(i))
		r.release(member, int64(got))
		if n += got; got < len(piece) {
			return n, err
		}
	}
	return n, nil
}

// raw returns the member that holds all of a range, if it is stored as it is
// served. Only such a member's mapping outlives its being open.
func (r *joined) raw(offset, length int64) (int, bool) {
	i := r.at(offset)
	return i, i < len(r.members) && offset+length <= r.ends[i] && !r.members[i].Widened && len(r.members[i].Source.Parts[0].Steps) == 0
}

func (r *joined) Slice(offset, length int64) ([]byte, error) {
	i, isRaw := r.raw(offset, length)
	if !isRaw {
		return nil, nil
	}
	member, err := r.acquire(i)
	if err != nil {
		return nil, err
	}
	defer r.release(member, length)
	return member.Open.Reader.(content.Slicer).Slice(offset-r.start(i), length)
}

func (r *joined) Warm(offset, length int64) {
	if i, isRaw := r.raw(offset, length); isRaw {
		content.Stored(&r.members[i].Source.Parts[0]).Warm(offset-r.start(i), length)
	}
}

// Pull stops at the member's end. Whoever follows the opening of members sees to the next.
func (r *joined) Pull(offset, length int64) {
	if i, isRaw := r.raw(offset, 1); isRaw {
		content.Stored(&r.members[i].Source.Parts[0]).Pull(offset-r.start(i), min(length, r.ends[i]-offset))
	}
}

func (r *joined) acquire(index int) (*content.Piece[*openMember], error) {
	cost := r.members[index].Size()
	if _, isRaw := r.raw(r.start(index), cost); isRaw {
		cost = 0
	}
	return r.held.Acquire(index, cost, func() (*openMember, error) {
		reader, err := r.members[index].Open(r.store)
		return &openMember{Reader: reader, index: index}, err
	})
}

func (r *joined) release(member *content.Piece[*openMember], served int64) {
	r.count(member.Open, served)
	r.held.Release(member, served)
}

// count tells of a member once it is clearly wanted. A reader of one tensor
// also touches its neighbours, by shared pages and the kernel's readahead.
func (r *joined) count(member *openMember, served int64) {
	const readAround = 4 << 20
	r.mu.Lock()
	defer r.mu.Unlock()
	member.served += served
	r.served, r.most = r.served+served, max(r.most, member.served)
	if !member.told && member.served >= min(member.Size(), readAround) && r.served-r.most > readAround {
		member.told = true
		r.opening(r.members[member.index].Source.Name)
	}
}

func (r *joined) Close() error { return r.held.Close() }
