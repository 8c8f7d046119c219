package arch

import (
	"cmp"
	"math"
	"reflect"
)

// GGUFKeys reads the sizes in a GGUF's metadata, as llama.cpp does.
type GGUFKeys struct {
	Metadata map[string]any
	// Architecture is the name that stands before the keys.
	Architecture string
}

// GGUFKeysOf takes the architecture from the metadata.
func GGUFKeysOf(metadata map[string]any) GGUFKeys {
	architecture, _ := metadata["general.architecture"].(string)
	return GGUFKeys{Metadata: metadata, Architecture: architecture}
}

// Size returns a key's value, or that of the first layer. It is 0 if there is no such whole number.
func (k GGUFKeys) Size(key string) int64 { return k.SizeAt(key, 0) }

// SizeAt is [GGUFKeys.Size] for a key that may have a value for each layer. A bool gives 0 or 1.
func (k GGUFKeys) SizeAt(key string, layer int64) int64 {
	value := reflect.ValueOf(k.Metadata[k.Architecture+"."+key])
	if value.Kind() == reflect.Slice && max(layer, 0) < int64(value.Len()) {
		value = value.Index(int(max(layer, 0)))
	}
	switch {
	case value.CanUint() && value.Uint() <= math.MaxUint32:
		return int64(value.Uint())
	case value.CanInt() && value.Int() >= 0 && value.Int() <= math.MaxUint32:
		return value.Int()
	case value.Kind() == reflect.Bool && value.Bool():
		return 1
	}
	return 0
}

// Layers returns the number of layers, without those for multi-token prediction.
func (k GGUFKeys) Layers() int64 { return k.Size("block_count") - k.Size("nextn_predict_layers") }

// KeyHeads returns the number of a layer's heads for keys and values.
func (k GGUFKeys) KeyHeads(layer int64) int64 {
	return cmp.Or(k.SizeAt("attention.head_count_kv", layer), k.SizeAt("attention.head_count", layer))
}

// HeadSize returns the size of a layer's attention heads.
func (k GGUFKeys) HeadSize(layer int64) int64 {
	if size := k.Size("attention.key_length_swa"); size > 0 && k.HasWindow(layer) {
		return size
	}
	return cmp.Or(k.Size("attention.key_length"), k.Size("embedding_length")/max(k.Size("attention.head_count"), 1))
}

// HasWindow reports whether a layer has a sliding window, for an architecture that lists that by layer.
func (k GGUFKeys) HasWindow(layer int64) bool {
	return k.SizeAt("attention.sliding_window_pattern", layer) != 0
}

// IsLinear reports whether a layer has linear attention.
func (k GGUFKeys) IsLinear(layer int64) bool {
	if k.Metadata[k.Architecture+".attention.recurrent_layers"] != nil {
		return k.SizeAt("attention.recurrent_layers", layer) != 0
	}
	return k.Size("ssm.state_size") > 0 && (layer+1)%cmp.Or(k.Size("full_attention_interval"), 4) != 0
}

// A Reorder permutes the positions on an axis. After the first Skip, it reads each run of Outer*Inner groups as
// Outer rows of Inner groups, and transposes it. A group is Unit positions that stay together.
type Reorder struct{ Skip, Outer, Inner, Unit int64 }

// From returns the position that moves to the one given.
func (r Reorder) From(position int64) int64 {
	if position < r.Skip {
		return position
	}
	group := (position - r.Skip) / r.Unit % (r.Outer * r.Inner)
	from := group%r.Outer*r.Inner + group/r.Outer
	return position + (from-group)*r.Unit
}

// Inverse returns the reorder that undoes r.
func (r Reorder) Inverse() Reorder {
	return Reorder{Skip: r.Skip, Outer: r.Inner, Inner: r.Outer, Unit: r.Unit}
}

// Fits reports whether r can permute an axis of that length.
func (r Reorder) Fits(length int64) bool {
	rest := length - r.Skip
	for _, size := range []int64{r.Outer, r.Inner, r.Unit} {
		if size <= 0 || rest%size != 0 {
			return false
		}
		rest /= size
	}
	return r.Skip >= 0 && rest > 0
}

// Pairing takes the rows of q or k from a checkpoint's order to a GGUF's. Rope rotates pairs of a head's rows:
// transformers keeps a pair in the head's two halves, and llama.cpp side by side.
func Pairing(headSize int64) Reorder { return Reorder{Outer: 2, Inner: headSize / 2, Unit: 1} }

// Deinterleaving puts the even positions of each run of that length before the odd ones.
func Deinterleaving(length int64) Reorder { return Pairing(length).Inverse() }

// Tiling takes the value heads of linear attention, which end an axis of that length, from a checkpoint's order to
// a GGUF's. transformers keeps those of one key head together, and llama.cpp the first of each, the second, and so on.
func (k GGUFKeys) Tiling(length int64) Reorder {
	keyHeads, valueHeads := k.Size("ssm.group_count"), k.Size("ssm.time_step_rank")
	if keyHeads == 0 || valueHeads%keyHeads != 0 {
		return Reorder{} // it fits nothing
	}
	unit := k.Size("ssm.state_size")
	if length == valueHeads {
		unit = 1
	}
	return Reorder{Skip: length - valueHeads*unit, Outer: keyHeads, Inner: valueHeads / keyHeads, Unit: unit}
}
