package togguf

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/gguf"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// maxLayers is the most that llama.cpp loads.
const maxLayers = 512

// settings turns the config.json of a language model into a GGUF's keys. It keeps the first error, and after one
// its results mean nothing.
type settings struct {
	family    *arch.GGUFFamily
	modelType string
	// whole is config.json, and text its part for the language model, with the defaults of its class filled in.
	whole, text *config.Object

	pairs      []gguf.Pair
	ropeTables map[string][]float32 // by the names of their tensors
	// window is a sliding window that llama.cpp would not apply, or 0.
	window int64
	notes  model.Notes
	err    error
}

// findFamily returns the family of a config's language model, and the part of the config that describes it.
func findFamily(whole *config.Object) (*arch.GGUFFamily, *config.Object, error) {
	text, outer := whole, whole.String("model_type")
	if slices.Contains(arch.MultimodalTypes, outer) && whole.Object("text_config") != nil {
		text = whole.Object("text_config")
	}
	modelType := text.String("model_type")
	family := arch.GGUFByModelType(modelType)
	switch {
	case family == nil:
		return nil, nil, fault.Unsupported("the model_type %.80q cannot be written as a GGUF; these can: %s",
			cmp.Or(modelType, outer), strings.Join(arch.GGUFModelTypes(), ", "))
	case outer == "mistral3" && modelType == "mistral": // llama.cpp files it with its successor
		family = arch.GGUFByName(outer, false)
	}
	return family, text, nil
}

func readSettings(whole *config.Object) (*settings, error) {
	family, text, err := findFamily(whole)
	if err != nil {
		return nil, err
	}
	if err := checkClasses(whole); err != nil {
		return nil, err
	}
	s := &settings{
		family: family, modelType: text.String("model_type"), whole: whole, text: text,
		ropeTables: map[string][]float32{},
	}
	s.fillDefaults()
	s.checkFixed()
	s.copy(family.Settings)
	if s.err == nil && s.size("block_count") > maxLayers {
		s.failf("it has %d layers, and llama.cpp runs at most %d", s.size("block_count"), maxLayers)
	}
	if s.err == nil {
		familySettings[family.Name](s)
	}
	if s.size("expert_used_count") > s.size("expert_count") {
		s.failf("it uses %d experts of %d", s.size("expert_used_count"), s.size("expert_count"))
	}
	return s, s.err
}

// synonyms has the other key under which transformers reads a setting.
var synonyms = map[string]string{
	"num_experts": "num_local_experts", "num_local_experts": "num_experts", "n_embd": "hidden_size",
	"n_layer": "num_hidden_layers", "n_head": "num_attention_heads", "n_positions": "max_position_embeddings",
}

func (s *settings) fillDefaults() {
	for _, setting := range s.family.Settings {
		if other := synonyms[setting.Config]; !s.text.Has(setting.Config) && s.text.Has(other) {
			s.text.Set(setting.Config, s.text.Raw(other))
		}
	}
	defaults, _ := config.Parse([]byte(arch.ConfigDefaults[s.modelType])) // a test parses them all
	for _, key := range defaults.Keys() {
		if s.text.Raw(key) == nil {
			s.text.Set(key, defaults.Raw(key))
		}
	}
	if s.modelType == "gpt2" {
		if !s.text.Has("n_inner") {
			s.text.Set("n_inner", 4*s.integer(s.text, "n_embd"))
		}
		return
	}
	heads := s.integer(s.text, "num_attention_heads")
	if !s.text.Has("num_key_value_heads") {
		s.text.Set("num_key_value_heads", heads)
	}
	if !s.text.Has("head_dim") {
		s.text.Set("head_dim", s.integer(s.text, "hidden_size")/heads)
	}
}

func (s *settings) checkFixed() {
	for _, fixed := range s.family.Fixed {
		isGiven := func(value string) bool { return isSameJSON(value, s.text.Text(fixed.Config)) }
		if !slices.ContainsFunc(fixed.Values, isGiven) {
			s.refuse(s.text, fixed.Config, "llama.cpp always takes "+fixed.Values[0])
		}
	}
	if s.text.Text("is_causal") == "false" {
		s.refuse(s.text, "is_causal", "a GGUF is written only of a causal model")
	}
}

func isSameJSON(a, b string) bool {
	var x, y *float64
	areNumbers := json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && x != nil && y != nil
	return a == b || areNumbers && *x == *y
}

// copy gives the GGUF these settings of the config.
func (s *settings) copy(table []arch.GGUFSetting) {
	for _, setting := range table {
		var value any
		switch isOff := setting.MayBeZero && s.numberOr(s.text, setting.Config, 0) == 0; {
		case isOff && setting.Fallback != 0:
			s.refuse(s.text, setting.Config, "llama.cpp cannot turn it off")
			continue
		case isOff && setting.IsFloat:
			continue
		case isOff:
			value = uint32(0)
		case setting.IsFloat:
			value = float32(s.number(s.text, setting.Config))
		default:
			value = uint32(s.integer(s.text, setting.Config))
		}
		if earlier := s.keys().Metadata[s.family.Name+"."+setting.Key]; earlier != nil && earlier != value {
			s.refuse(s.text, setting.Config, "llama.cpp has one "+setting.Key+" for this and another key")
		}
		s.set(setting.Key, value)
	}
}

// set gives a key under the architecture's name a value, whose Go type is its type in the file.
func (s *settings) set(key string, value any) {
	s.pairs = gguf.SetPair(s.pairs, s.family.Name+"."+key, value)
}

func (s *settings) setSize(key string, size int64) { s.set(key, uint32(size)) }

// keys returns those that have been set so far.
func (s *settings) keys() arch.GGUFKeys {
	metadata := map[string]any{}
	for _, pair := range s.pairs {
		metadata[pair.Key] = pair.Value
	}
	return arch.GGUFKeys{Metadata: metadata, Architecture: s.family.Name}
}

func (s *settings) size(key string) int64 { return s.keys().Size(key) }

func (s *settings) failf(format string, args ...any) {
	s.err = cmp.Or(s.err, fault.Unsupported("config.json cannot be written as a GGUF's keys: "+format, args...))
}

// refuse fails for a key whose value changes the logits in a way that a GGUF cannot express.
func (s *settings) refuse(in *config.Object, key, reason string) {
	s.failf("it has %s=%.60s, and %s", key, in.Text(key), reason)
}

// number returns a key's value, which must be a positive float32.
// On an error it returns 1, so that callers can go on and divide by it.
func (s *settings) number(in *config.Object, key string) float64 {
	if !in.Has(key) {
		s.failf("it lacks %s", key)
	}
	n := s.numberOr(in, key, 1)
	if float32(n) == 0 {
		s.refuse(in, key, "it must be above 0")
		return 1
	}
	return n
}

// numberOr is number for a key that may be missing, null or 0.
func (s *settings) numberOr(in *config.Object, key string, fallback float64) float64 {
	n := fallback
	if in.Get(key, &n) != nil || !(n >= 0 && n <= math.MaxFloat32) {
		s.refuse(in, key, "it must be a finite number that is not negative")
		return 1
	}
	return n
}

func (s *settings) integer(in *config.Object, key string) int64 {
	n := s.number(in, key)
	if n != math.Trunc(n) || n > math.MaxInt32 {
		s.refuse(in, key, "it must be a whole number of 31 bits")
		return 1
	}
	return int64(n)
}

func (s *settings) integerOr(in *config.Object, key string, fallback int64) int64 {
	if !in.Has(key) {
		return fallback
	}
	return s.integer(in, key)
}

func (s *settings) isTrue(key string) bool { return s.text.Text(key) == "true" }

// isTied reports whether the embedding is also the output head.
func (s *settings) isTied() bool {
	const key = "tie_word_embeddings"
	isTiedIn := func(c *config.Object) bool {
		if c.Has(key) {
			return c.Text(key) == "true"
		}
		family := arch.Find(c.String("model_type"))
		return family != nil && family.TiedByDefault
	}
	return isTiedIn(s.whole) || !s.whole.Has(key) && isTiedIn(s.text) || s.isTrue(key)
}
