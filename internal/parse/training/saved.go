package training

import (
	"context"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Ranks bounds the world size that a file or its name may claim.
var Ranks = limit.Limit{Max: 1 << 16, Unit: "ranks"}

// EachSaved reads one torch.save file for each rank, several in parallel, and returns the zip members that have a CRC.
// parse extracts what is needed from a file, so that its pickle can be freed. merge receives those results in the order
// of names. Errors name the file.
func EachSaved[T any](ctx context.Context, f *Folder, names []string,
	parse func(*torch.Saved, []tensor.Part) (T, error), merge func(i int, parsed T) error,
) (guarded []tensor.Part, err error) {
	files, err := f.OpenAll(names)
	if err != nil {
		return nil, err
	}
	type result struct {
		parsed      T
		guarded     []tensor.Part
		pickleBytes int64
		err         error
	}
	read := func(file tensor.File, r *result) {
		defer fault.Contain("the reader of "+file.Name(), &r.err)
		var saved *torch.Saved
		if saved, r.err = torch.Open(file); r.err == nil {
			r.guarded = saved.Guarded()
			r.parsed, r.err = parse(saved, r.guarded)
			r.pickleBytes = saved.PickleBytes
		}
		for _, member := range r.guarded {
			if end := member.Offset + member.Length; r.err == nil && end > file.Size() {
				r.err = fault.TooShort(file.Size(), end)
			}
		}
	}
	// The width of a batch follows from the size of the last pickle, since a pickle grows twentyfold in memory.
	const pickleBytesAtOnce, maxWidth = 4 << 20, 32
	for done, width := 0, 1; done < len(files) && ctx.Err() == nil; {
		results := make([]result, min(width, len(files)-done))
		var reads sync.WaitGroup
		for i := range results {
			reads.Go(func() { read(files[done+i], &results[i]) })
		}
		reads.Wait()
		for _, r := range results {
			if r.err == nil {
				r.err = merge(done, r.parsed)
			}
			if r.err != nil {
				return nil, f.About(names[done], r.err)
			}
			for _, member := range r.guarded {
				member.Name = names[done] + ": " + member.Name
				guarded = append(guarded, member)
			}
			done++
			width = int(min(max(pickleBytesAtOnce/(r.pickleBytes+1), 2), maxWidth))
		}
	}
	return guarded, ctx.Err()
}

// ElementRange returns count elements of part, starting at element first. Each element must be a whole number of bytes.
func ElementRange(part *tensor.Part, first, count int64) *array.Array {
	block, _ := part.DType.Block()
	from, length, shape := first*block.Bytes, count*block.Bytes, tensor.Shape{count}
	if len(part.Steps) > 0 || from+length > part.Length {
		return array.As(array.Range(array.Of(part), from, from+length), part.DType, shape)
	}
	return array.Of(&tensor.Part{
		DType: part.DType, Shape: shape, Size: length,
		File: part.File, Offset: part.Offset + from, Length: length,
	})
}
