package ranks

import (
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
)

// A placement says how one axis of the device mesh shards a tensor. The tensor's axis is cut into stripes, and each
// stripe is divided among the ranks on the mesh axis. Shard has one stripe, _StridedShard several, and Replicate none.
type placement struct{ axis, stripes int64 }

const maxStripes = 1024

func placementOf(v pickle.Value, axisCount int) (placement, error) {
	axis, hasAxis := torch.Field(v, "dim").(int64)
	stripes := int64(1)
	switch class := classOf(v); class {
	case "Replicate":
		return placement{}, nil
	case "_StridedShard":
		stripes, _ = torch.Field(v, "split_factor").(int64)
	case "Shard":
	case "Partial", "_Partial", "_MaskPartial", "MaskPartial", "_NormPartial":
		return placement{}, fault.Unsupported("its placement is %s: the ranks hold terms that are yet to be "+
			"reduced; redistribute it before saving", class)
	default:
		return placement{}, fault.Unsupported("its placement %.100q is not known", class)
	}
	if !hasAxis || axis < 0 || axis >= int64(axisCount) || stripes < 1 {
		return placement{}, fault.Malformed("its placement has an impossible dim or split_factor")
	}
	return placement{axis: axis, stripes: stripes}, nil
}

func (p placement) String() string {
	switch p.stripes {
	case 0:
		return "Replicate"
	case 1:
		return fmt.Sprintf("Shard(%d)", p.axis)
	}
	return fmt.Sprintf("_StridedShard(%d, %d)", p.axis, p.stripes)
}

// meshShape returns the shape of a DeviceMesh. Older meshes hold a tensor of ranks. Newer ones hold a layout, in which
// the size of an axis can be a product of factors.
func (p *shareReader) meshShape(mesh pickle.Value) (shape tensor.Shape, err error) {
	layout := torch.Field(mesh, "_layout")
	if layout == nil {
		ranks, err := p.saved.Dense(torch.Field(mesh, "mesh"))
		return ranks.Shape, err
	}
	axes, isSplit := pickle.Items(torch.Field(layout, "axes"))
	if !isSplit {
		sizes := torch.Field(layout, "shape")
		if flat, err := torch.Shape(sizes); err == nil {
			return flat, nil
		}
		axes, _ = pickle.Items(sizes)
		if axes == nil {
			axes = []pickle.Value{sizes}
		}
	}
	for _, axis := range axes[:min(int64(len(axes)), limit.Rank.Max)] {
		if isSplit {
			axis = torch.Field(axis, "shape")
		}
		size, isNumber := axis.(int64)
		if !isNumber {
			factors, err := torch.Shape(axis)
			if err != nil {
				return nil, err
			}
			size, _ = factors.Elements()
		}
		shape = append(shape, size)
	}
	return shape, nil
}

// isInMeshOrder reports whether a shard_order applies the mesh's axes in their default order, first to last.
func isInMeshOrder(order pickle.Value) bool {
	items, _ := pickle.Items(order)
	return int64(len(items)) <= limit.Rank.Max && !slices.ContainsFunc(items, func(v pickle.Value) bool {
		item, isObject := v.(*pickle.Object)
		if !isObject || len(item.Args) != 2 {
			return true
		}
		axes, err := torch.Shape(item.Args[1])
		return err != nil || !slices.IsSorted(axes)
	})
}

// distributed reads a DTensor.
func (p *shareReader) distributed(t *tensor.Tensor, wrapper *pickle.Object) (s share, _ error) {
	spec := torch.Field(wrapper, "_spec")
	mesh := torch.Field(spec, "mesh")
	sizes, err := p.meshShape(mesh)
	listed, _ := pickle.Items(torch.Field(spec, "placements"))
	s.meshRanks, _ = sizes.Elements()
	if err != nil || s.meshRanks < 1 || len(listed) != len(sizes) {
		return s, fault.Unsupported("it is a DTensor whose mesh is in a form that is not known")
	}
	if !isInMeshOrder(torch.Field(spec, "shard_order")) {
		return s, fault.Unsupported("it is a DTensor with a shard_order of its own")
	}
	placements := make([]placement, len(listed))
	for i, v := range listed {
		if placements[i], err = placementOf(v, len(t.Shape)); err != nil {
			return s, err
		}
	}
	s.class = "DTensor"
	s.layout = fmt.Sprintf("%v on a mesh of %v", placements, sizes)
	position := torch.Field(mesh, "_coordinate_on_dim")
	if position == nil { // the mesh leaves this rank out
		return s, nil
	}
	coordinate, err := torch.Shape(position)
	if err != nil || len(coordinate) != len(sizes) {
		return s, fault.Malformed("its rank has no place on its mesh of %v", sizes)
	}
	axes := make([]runs, len(t.Shape))
	for axis, length := range t.Shape {
		axes[axis] = runs{{0, length}}
	}
	for i, each := range placements {
		if coordinate[i] >= sizes[i] {
			return s, fault.Malformed("its rank lies at %v, outside its mesh of %v", coordinate, sizes)
		}
		if each.stripes == 0 {
			continue
		}
		cuts := min(each.stripes, maxStripes+1) * int64(max(len(axes[each.axis]), 1))
		if cuts > maxStripes {
			return s, fault.Unsupported("as %s, an axis has over %d stripes", s.layout, maxStripes)
		}
		if err := p.spend(cuts); err != nil {
			return s, err
		}
		axes[each.axis] = axes[each.axis].shard(each.stripes, sizes[i], coordinate[i])
	}
	if s.blocks, err = p.blocks(torch.Field(wrapper, "_local_tensor"), t.DType, axes); err != nil {
		return s, fmt.Errorf("as %s: %w", s.layout, err)
	}
	return s, nil
}

// blocks returns one block for each combination of one run from every axis.
func (p *shareReader) blocks(v pickle.Value, dtype tensor.DType, axes []runs) ([]block, error) {
	shape, counts := make(tensor.Shape, len(axes)), make(tensor.Shape, len(axes))
	for axis, r := range axes {
		shape[axis], counts[axis] = r.length(), int64(len(r))
	}
	local, err := p.local(v, dtype, shape)
	if err != nil || local.Size == 0 {
		return nil, err
	}
	count, _ := counts.Elements() // cannot overflow: it is at most the number of elements in local
	if err := p.spend(count); err != nil {
		return nil, err
	}
	blocks := make([]block, count)
	for i := range blocks {
		b := block{
			piece: piece{local: local, from: make([]int64, len(axes))},
			start: make([]int64, len(axes)),
			size:  make([]int64, len(axes)),
			sum:   p.sum(local),
		}
		rest := i // its digits, in the mixed radix of counts, select a run on each axis
		for axis, r := range slices.Backward(axes) {
			at := rest % len(r)
			rest /= len(r)
			b.start[axis], b.size[axis] = r[at].start, r[at].length
			b.from[axis] = r[:at].length()
		}
		if count == 1 {
			b.from = nil
		}
		blocks[i] = b
	}
	return blocks, nil
}
