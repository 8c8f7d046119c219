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
	latest atomic.Pointer[layout] // of the last zip that was parsed; the next zip probably has the same

	mu      sync.Mutex
	layouts []*layout
}

type chunk struct {
	location
	// layout is an index into zips.layouts plus 1, or 0 while it is unknown. It is not a pointer, so that the garbage
	// collector need not scan the chunks.
	layout int32
}

// A layout locates the tensor within a zip. Zips with the same length, head and tail have the same layout.
type layout struct {
	part       tensor.Part // with no file
	length     int64
	head, tail []byte // the bytes before the data, and the zip's end records; nil if the layout cannot be reused
}

const (
	maxHeadBytes = 4 << 10
	tailBytes    = 98 // the end records of a ZIP64 archive
)

func (z *zips) tensor(name string) (tensor.Tensor, error) {
	shape := z.boxes.Shape
	if z.dtype == tensor.Float4E2M1FN { // PyTorch counts pairs of these values, which are joined as bytes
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

// piece returns chunk i as an array that parses its zip on the first read.
func (z *zips) piece(i int) *array.Array {
	c := &z.chunks[i]
	_, size := z.boxes.At(i)
	data, _ := z.unit().Size(size)
	stored := array.Of(c.part(z.files[c.file], data+maxZipOverhead))
	resolve := func(ctx context.Context, s *array.Store) (*array.Array, error) {
		l := z.known(c)
		if l == nil {
			err := c.open(ctx, s, stored, func(zip tensor.File) (err error) {
				l, err = z.layoutOf(zip)
				return err
			})
			if err != nil {
				return nil, err
			}
			if !z.fits(&l.part, size) {
				return nil, fault.Malformed("its piece at byte %d is %s %v, and %s says %s %v",
					c.offset, l.part.DType, l.part.Shape, indexName, z.dtype, size)
			}
			z.remember(c, l)
		}
		return array.As(array.Embedded(stored, &l.part), z.unit(), size), nil
	}
	check := func(ctx context.Context, s *array.Store) (covered bool, err error) {
		err = c.open(ctx, s, stored, func(zip tensor.File) (err error) {
			covered, err = audit(ctx, s, stored, zip)
			return err
		})
		return covered, err
	}
	return array.Deferred("torch-zip", z.unit(), size, stored, resolve).Audited(check)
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

// fits reports whether part has the tensor's type and the chunk's size. It ignores axes of length 1, because Megatron
// prepends such axes to a layer's shape.
func (z *zips) fits(part *tensor.Part, size tensor.Shape) bool {
	squeezed := func(shape tensor.Shape) tensor.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(n int64) bool { return n == 1 })
	}
	shape := part.Shape
	if part.DType == tensor.Float4E2M1FN {
		shape = slices.Clone(shape)
		shape[len(shape)-1] /= 2
	}
	return part.DType == z.dtype && (slices.Equal(shape, size) || slices.Equal(squeezed(shape), squeezed(size)))
}

// part describes the zip as bytes. If the zip is compressed, maxSize bounds its decompressed size.
func (p *location) part(file tensor.File, maxSize int64) *tensor.Part {
	part := &tensor.Part{DType: tensor.Uint8, Size: p.length, File: file, Offset: p.offset, Length: p.length}
	if p.zstd {
		step := padded(maxSize)
		part.Size, part.Steps = step.Size(), []tensor.Step{step}
	}
	part.Shape = tensor.Shape{part.Size}
	return part
}

// A zip of up to this size is fetched in one read, because parsing it takes about twenty small reads.
const smallZip = 8 << 10

var smallZips = sync.Pool{New: func() any { return new([smallZip]byte) }}

// open calls use with the zip's bytes. stored must be the array of [location.part].
func (p *location) open(
	ctx context.Context, s *array.Store, stored *array.Array, use func(zip tensor.File) error,
) error {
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

// layoutOf returns a zip's layout. The ranks' pieces of a tensor are mostly alike, so it reuses the latest layout if
// that matches, and parses the zip only otherwise.
func (z *zips) layoutOf(zip tensor.File) (*layout, error) {
	if l := z.latest.Load(); l != nil && l.length == zip.Size() {
		head, tail, err := ends(zip, l.part.Offset)
		if err != nil || bytes.Equal(head, l.head) && bytes.Equal(tail, l.tail) {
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
	// The layout can be reused only if the head holds the pickle, which determines it, and if the data needs no step:
	// the step of a deflated member holds that member's own CRC.
	if l.part.Offset <= maxHeadBytes && l.part.Offset+l.part.Length+tailBytes <= l.length && len(l.part.Steps) == 0 {
		l.head, l.tail, err = ends(zip, l.part.Offset)
		if err == nil && bytes.Contains(l.head, []byte("/data.pkl")) {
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
func audit(ctx context.Context, s *array.Store, stored *array.Array, zip tensor.File) (covered bool, _ error) {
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
		holdsData := member.Offset <= data.Offset && data.Offset+data.Length <= member.Offset+member.Length
		covered = covered || holdsData
	}
	return covered, nil
}
