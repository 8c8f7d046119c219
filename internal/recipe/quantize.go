package recipe

import (
	"context"
	"errors"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/fp8"
	"tensorfs/internal/transform/quant"
	"tensorfs/internal/transform/togguf"
)

// A Quantization is a value of --quantize, in lower case: [FP8], or a file type of llama.cpp.
type Quantization string

// FP8 is block FP8, as transformers and vLLM load it.
const FP8 Quantization = "fp8"

var quantizations = []Quantization{FP8, "q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"}

// IsGGUF reports whether the result is a GGUF model.
func (q Quantization) IsGGUF() bool { return q != "" && q != FP8 }

type quantizationField struct{ quantization *Quantization }

func (f quantizationField) parse(value string) error {
	quantization := Quantization(strings.ToLower(value))
	if !slices.Contains(quantizations, quantization) {
		return errors.New("give fp8, q8_0, q4_0, q4_k_m, q5_k_m or q6_k")
	}
	*f.quantization = quantization
	return nil
}

func (f quantizationField) words(flag string) []string {
	return wordIfSet(flag, string(*f.quantization))
}

// checkQuantize refuses --quantize on a writable mount, and notes a source that is quantised already.
func (r *Recipe) checkQuantize(ctx context.Context, m *model.Model) (*model.Model, error) {
	if r.IsWritable {
		return nil, fault.Misuse("--quantize cannot be used with --writable; " +
			"make the edits first, then give --overlay and --quantize without --writable")
	}
	if !quant.IsQuantized(ctx, m) {
		return m, nil
	}
	var notes model.Notes
	notes.Addf("%s is quantised already, so --quantize dequantises it and adds an error of its own; "+
		"the original weights would give a better result", m.Source())
	return m.Derive(model.Change{Notes: notes}), nil
}

// markCodes is the transform of a model whose codes stay codes, at least until its overlay is applied.
func (r *Recipe) markCodes(ctx context.Context, m *model.Model) (*model.Model, error) {
	if (r.Quantize != "" || r.IsForGGUF) && r.arithmeticFlag() == "" {
		return markQuietly(ctx, m)
	}
	return transform.ByComponent(quant.Mark(r.arithmeticFlag()))(ctx, m)
}

// markQuietly records which tensors are codes, without the advice to add --dequantize.
func markQuietly(ctx context.Context, m *model.Model) (*model.Model, error) {
	marked, err := quant.Mark("")(ctx, m)
	if err != nil {
		return nil, err
	}
	return m.Derive(model.Change{Facts: marked.Facts()}), nil
}

// quantize is the transform of --quantize.
func (r *Recipe) quantize(ctx context.Context, m *model.Model) (_ *model.Model, err error) {
	if !r.Dequantizes() {
		if m, err = quant.Dequantize(ctx, m); err != nil {
			return nil, err
		}
	}
	if r.Quantize == FP8 {
		if m, err = fp8.Quantize(ctx, m); err != nil {
			return nil, err
		}
		return markQuietly(ctx, m)
	}
	return transform.Apply(ctx, m, togguf.Convert, togguf.Quantize(string(r.Quantize)))
}
