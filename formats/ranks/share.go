package ranks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

// A share is what one rank has of a tensor.
type share struct {
	class     string // "" for a plain tensor
	layout    string // how it is cut, which is the same on all ranks
	meshRanks int64
	blocks    []block
}

// A block is a piece, with its position and size in the whole tensor.
type block struct {
	piece
	start, size []int64
	sum         string // the CRC of its local tensor, if the zip has one of just those bytes
}

// A shareReader reads the shares of one file.
type shareReader struct {
	saved *torch.Saved
	sums  map[[2]int64]string // the CRCs of the zip's members, by offset and length
	// how many more blocks and stripes are allowed, since a small pickle can repeat a value many times
	budget int64
}

func (p *shareReader) spend(count int64) error {
	p.budget -= min(count, p.budget+1)
	if p.budget < 0 {
		return fault.Unsupported("it is cut into more pieces than a file of this size may describe")
	}
	return nil
}

func (p *shareReader) sum(part *tensor.Part) string {
	if len(part.Steps) > 0 {
		return ""
	}
	return p.sums[[2]int64{part.Offset, part.Length}]
}

// classOf returns an object's class. It drops the module of PyTorch's own classes, which have moved between releases.
func classOf(v pickle.Value) string {
	o, _ := v.(*pickle.Object)
	if o == nil {
		return ""
	}
	name := pickle.Name(o.Class)
	if !strings.HasPrefix(name, "torch.") {
		return name
	}
	return name[strings.LastIndexByte(name, '.')+1:]
}

func (p *shareReader) share(t *tensor.Tensor, wrapper *pickle.Object) (s share, err error) {
	switch class := classOf(wrapper); {
	case wrapper == nil:
		s.layout = "plain"
		s.blocks = []block{{start: make([]int64, len(t.Shape)), size: t.Shape, sum: p.sum(&t.Parts[0])}}
	case strings.HasSuffix(t.Name, "_flat_param"):
		err = fault.Unsupported("it is a flat parameter of FSDP's LOCAL_STATE_DICT, " +
			"and the files do not say what it holds; save a SHARDED_STATE_DICT")
	case class == "DTensor":
		s, err = p.distributed(t, wrapper)
	case class == "ShardedTensor":
		s, err = p.sharded(t, wrapper)
	default:
		err = fault.Unsupported("it is a %.100q, and only DTensor and ShardedTensor can be joined", class)
	}
	return s, err
}

// local reads a rank's own tensor, which must have that shape.
func (p *shareReader) local(v pickle.Value, dtype tensor.DType, shape tensor.Shape) (*tensor.Part, error) {
	part, err := p.saved.Dense(v)
	if err != nil {
		return nil, fmt.Errorf("its local tensor: %w", err)
	}
	if block, _ := part.DType.Block(); block.Elements != 1 {
		return nil, fault.Unsupported("values of %s cannot be joined from pieces", part.DType)
	}
	areBothEmpty := part.Size == 0 && slices.Contains(shape, 0)
	if part.DType != dtype || !slices.Equal(part.Shape, shape) && !areBothEmpty {
		return nil, fault.Unsupported("its local tensor is %s %v, but its place is for %s %v",
			part.DType, part.Shape, dtype, shape)
	}
	return &part, nil
}

// sharded reads a ShardedTensor, whose state starts with its local shards.
func (p *shareReader) sharded(t *tensor.Tensor, wrapper *pickle.Object) (share, error) {
	s := share{class: "ShardedTensor", layout: "ShardedTensor"}
	state, _ := pickle.Items(wrapper.State)
	if len(state) == 0 {
		return s, fault.Unsupported("it is a ShardedTensor in a form that is not known")
	}
	shards, _ := pickle.Items(state[0])
	for _, shard := range shards {
		about := torch.Field(shard, "metadata")
		start, startErr := torch.Shape(torch.Field(about, "shard_offsets"))
		size, sizeErr := torch.Shape(torch.Field(about, "shard_sizes"))
		if err := cmp.Or(startErr, sizeErr, p.spend(1)); err != nil {
			return s, err
		}
		local, err := p.local(torch.Field(shard, "tensor"), t.DType, size)
		if err != nil {
			return s, err
		}
		if local.Size > 0 {
			s.blocks = append(s.blocks, block{piece: piece{local: local}, start: start, size: size, sum: p.sum(local)})
		}
	}
	return s, nil
}
