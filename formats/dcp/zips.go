package dcp

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// zips are the chunks of one tensor. Each is a zip of torch.save, which is opened when a read first reaches it.
type zips struct {
	files  []tensor.File
	dtype  tensor.DType
	boxes  *array.Boxes
	chunks []chunk
	latest atomic.Pointer[layout] // the next zip is likely to have it too

	mu      sync.Mutex
	layouts []*layout
}

type chunk struct {
	place
	layout int32 // in layouts, from 1 on, once it is known. A pointer would have the collector go through every chunk.
}

// A layout says where a zip has its tensor. Zips that have the same length, start and end have the same layout.
type layout struct {
	part       tensor.Part // with no file
	length     int64
	head, tail []byte // all before the data, and the end records; nil if that is too much to keep
}

const mostHead, tailBytes = 4 << 10, 98

func (z *zips) tensor(name string) (tensor.Tensor, error) {
	shape := z.boxes.Shape
	if z.dtype == tensor.Float4E2M1FN { // its pairs are joined as bytes
		shape = torch.Unpaired(shape)
	}
	return joined(name, z.dtype, shape, func() *array.Array {
		return array.As(array.Assemble(z.unit(), z.boxes, z.piece), z.dtype, shape)
	})
}

// unit is the type that boxes count in.
func (z *zips) unit() tensor.DType {
	if z.dtype == tensor.Float4E2M1FN {
		return tensor.Uint8
	}
	return z.dtype
}

func (z *zips) piece(i int) *array.Array {
	c := &z.chunks[i]
	_, size := z.boxes.At(i)
	data, _ := z.unit().Size(size)
	stored := array.Of(c.part(z.files[c.file], data+mostOverhead))
	return array.Deferred("torch-zip", z.unit(), size, stored, func(ctx context.Context, s *array.Store) (*array.Array, error) {
		l := z.known(c)
		if l == nil {
			if err := c.open(ctx, s, stored, func(zip tensor.File) (err error) { l, err = z.layoutOf(zip); return err }); err != nil {
				return nil, err
			}
			if !z.fits(&l.part, size) {
				return nil, fault.Malformed("its piece at byte %d is %s %v, and %s says %s %v", c.offset, l.part.DType, l.part.Shape, indexName, z.dtype, size)
			}
			z.remember(c, l)
		}
		return array.As(array.Embedded(stored, &l.part), z.unit(), size), nil
	}).Audited(func(ctx context.Context, s *array.Store) (vouches bool, err error) {
		err = c.open(ctx, s, stored, func(zip tensor.File) (err error) { vouches, err = audit(ctx, s, stored, zip); return err })
		return vouches, err
	})
}

func (z *zips) known(c *chunk) *layout {
	z.mu.Lock()
	defer z.mu.Unlock()
	if c.layout == 0 {
		return nil
	}
	return z.layouts[c.layout-1]
}

func (z *zips) remember(c *chunk, l *layout) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if len(z.layouts) == 0 || z.layouts[len(z.layouts)-1] != l {
		z.layouts = append(z.layouts, l)
	}
	c.layout = int32(len(z.layouts))
}

// fits passes over axes of length 1, which Megatron puts before a layer's own.
func (z *zips) fits(part *tensor.Part, size tensor.Shape) bool {
	long := func(shape tensor.Shape) tensor.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(n int64) bool { return n == 1 })
	}
	shape := part.Shape
	if part.DType == tensor.Float4E2M1FN {
		shape = slices.Clone(shape)
		shape[len(shape)-1] /= 2
	}
	return part.DType == z.dtype && (slices.Equal(shape, size) || slices.Equal(long(shape), long(size)))
}

// part describes the zip, which may decompress to so many bytes.
func (p *place) part(file tensor.File, most int64) *tensor.Part {
	part := &tensor.Part{DType: tensor.Uint8, Size: p.length, File: file, Offset: p.offset, Length: p.length}
	if p.zstd {
		step := padded(most)
		part.Size, part.Steps = step.Size(), []tensor.Step{step}
	}
	part.Shape = tensor.Shape{part.Size}
	return part
}

// A small zip is read at once, as parsing it takes some twenty reads.
const smallZip = 8 << 10

var smallZips = sync.Pool{New: func() any { return new([smallZip]byte) }}

// open gives use the zip that stored, made from [place.part], holds.
func (p *place) open(ctx context.Context, s *array.Store, stored *array.Array, use func(zip tensor.File) error) error {
	r, err := s.Open(ctx, stored)
	if err != nil {
		return err
	}
	defer r.Close()
	zip := r.AsFile(ctx, "")
	if p.zstd {
		zip, err = unpadded(zip)
	}
	if err == nil && zip.Size() > 0 && zip.Size() <= smallZip {
		buffer := smallZips.Get().(*[smallZip]byte)
		defer smallZips.Put(buffer)
		_, err = zip.ReadAt(buffer[:zip.Size()], 0)
		zip = sectionOf(bytes.NewReader(buffer[:]), 0, zip.Size())
	}
	if err == nil {
		err = use(zip)
	}
	if err != nil {
		return fmt.Errorf("its piece at byte %d: %w", p.offset, err)
	}
	return nil
}

// layoutOf parses a zip only if it differs from the latest, as the ranks' pieces of a tensor are mostly alike.
func (z *zips) layoutOf(zip tensor.File) (*layout, error) {
	if l := z.latest.Load(); l != nil && l.length == zip.Size() {
		if head, tail, err := ends(zip, l.part.Offset); err != nil || bytes.Equal(head, l.head) && bytes.Equal(tail, l.tail) {
			return l, err
		}
	}
	saved, err := torch.Open(zip)
	if err != nil {
		return nil, err
	}
	l := &layout{length: zip.Size()}
	if l.part, err = saved.Dense(saved.Root); err != nil {
		return nil, err
	}
	l.part.File = nil
	// Only a head that holds the pickle tells the layout, and a deflated member's step has its own CRC.
	if l.part.Offset <= mostHead && l.part.Offset+l.part.Length+tailBytes <= l.length && len(l.part.Steps) == 0 {
		if l.head, l.tail, err = ends(zip, l.part.Offset); err == nil && bytes.Contains(l.head, []byte("/data.pkl")) {
			z.latest.Store(l)
		}
	}
	return l, err
}

func ends(zip tensor.File, headBytes int64) (head, tail []byte, err error) {
	both := make([]byte, headBytes+tailBytes)
	if _, err = zip.ReadAt(both[:headBytes], 0); err == nil {
		_, err = zip.ReadAt(both[headBytes:], zip.Size()-tailBytes)
	}
	return both[:headBytes], both[headBytes:], err
}

// audit checks the CRC of each member, and reports whether one of them covers the tensor.
func audit(ctx context.Context, s *array.Store, stored *array.Array, zip tensor.File) (vouches bool, _ error) {
	saved, err := torch.Open(zip)
	if err != nil {
		return false, err
	}
	data, err := saved.Dense(saved.Root)
	if err != nil {
		return false, err
	}
	for _, member := range saved.Guarded() {
		if err := s.CheckDigest(ctx, array.Embedded(stored, &member), member.Digest); err != nil {
			return false, fmt.Errorf("%.100s: %w", member.Name, err)
		}
		vouches = vouches || member.Offset <= data.Offset && data.Offset+data.Length <= member.Offset+member.Length
	}
	return vouches, nil
}
