package model

// Traits are what code outside a format's package may know of the format that a model was read from.
// The table in package detect gives them, so that nothing has to compare a format's name.
type Traits struct {
	// IsForLoaders says that transformers and diffusers keep weights in this format.
	// The format knows nothing of quantisation, so only a config tells codes from weights.
	IsForLoaders bool
	// IsPatchable says that convert can write an edited model with the shards and the offsets that it had.
	IsPatchable bool
}

// Traits returns those of the format that the model was read from.
func (m *Model) Traits() Traits { return m.origin.Traits }
