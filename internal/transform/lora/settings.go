package lora

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

const settingsName = "adapter_config.json"

// harmless options choose modules, or steer training or the first values, so the tensors say all that came of them.
var harmless = []string{
	"astra_config", "auto_mapping", "base_model_name_or_path", "bias", "corda_config", "eva_config", "exclude_modules",
	"inference_mode", "layers_pattern", "layers_to_transform", "loftq_config", "lora_dropout", "lora_ga_config", "megatron_core",
	"merge_weights", "peft_type", "peft_version", "qalora_group_size", "revision", "runtime_config", "target_modules",
	"lora_dtype", "lorap_emb_lr", "lorap_lr_ratio", // ms-swift adds these
}

// reasons say why an option that is set cannot be merged.
var reasons = map[string]string{
	"alora_invocation_tokens": "an activated LoRA acts only after those tokens, which no weight can do",
	"arrow_config":            "Arrow picks among adapters for each token, which no weight can do",
	"enable_lora":             "the factors cover only parts of a fused weight",
	"layer_replication":       "the adapter is for a model with repeated layers",
	"target_parameters":       "the layout of these factors, such as those of fused experts, depends on the model's code",
	"use_qalora":              "QA-LoRA pools its inputs, and PEFT does not merge it either",
}

var (
	// plainStarts are the values of init_lora_weights that leave the base as it is.
	plainStarts    = []string{"null", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`, `"mica"`, `"nora"`}
	alteringStarts = lazy.Regexp(`^"(pissa|olora|corda|astra|loftq|lora_ga)`)
)

// settings are what adapter_config.json says of the merge.
type settings struct {
	rank, alpha                                      float64
	ranks, alphas                                    patterns
	isRS, isDoRA, hasBias, fanInFanOut, ensuresTying bool
	task                                             string
	savedModules                                     []string
	tokens                                           []int64            // of the input embedding
	tokensOf                                         map[string][]int64 // in place of tokens, by the end of a module's path
}

func readSettings(ctx context.Context, m *model.Model) (*settings, error) {
	file, err := config.Read(ctx, m, settingsName)
	if err != nil {
		return nil, err
	} else if file == nil {
		return nil, fault.Unsupported("it is no PEFT adapter: it has no %s, which gives the update's scale", settingsName)
	}
	return parseSettings(file)
}

func parseSettings(file *config.Object) (*settings, error) {
	if file.String("peft_type") != "LORA" {
		return nil, fault.Unsupported("its peft_type is %.60s, and only LORA can be merged", file.Text("peft_type"))
	}
	s := &settings{rank: 8, alpha: 8}
	var ranks, alphas config.Object
	known := map[string]any{
		"r": &s.rank, "lora_alpha": &s.alpha, "rank_pattern": &ranks, "alpha_pattern": &alphas, "use_rslora": &s.isRS,
		"use_dora": &s.isDoRA, "lora_bias": &s.hasBias, "fan_in_fan_out": &s.fanInFanOut, "ensure_weight_tying": &s.ensuresTying,
		"task_type": &s.task, "modules_to_save": &s.savedModules, "trainable_token_indices": &s.tokens,
	}
	if file.Object("trainable_token_indices") != nil {
		known["trainable_token_indices"] = &s.tokensOf
	}
	for _, key := range file.Keys() {
		var err error
		switch text := file.Text(key); {
		case known[key] != nil:
			err = file.Get(key, known[key])
		case key == "init_lora_weights":
			err = checkStart(text)
		case !slices.Contains(harmless, key) && !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, text):
			err = fault.Unsupported("%.60q is %.60s: %s", key, text, cmp.Or(reasons[key], "this option is not known to leave the merge as it is"))
		}
		if err != nil {
			return nil, err
		}
	}
	var rankErr, alphaErr error
	s.ranks, rankErr = parsePatterns("rank_pattern", &ranks)
	s.alphas, alphaErr = parsePatterns("alpha_pattern", &alphas)
	return s, cmp.Or(rankErr, alphaErr)
}

func checkStart(text string) error {
	switch lower := strings.ToLower(text); {
	case slices.Contains(plainStarts, lower):
		return nil
	case alteringStarts().MatchString(lower):
		return fault.Unsupported("init_lora_weights is %.60s, so it was trained on an altered base, and adding it to the original would be wrong; "+
			"merge it with PEFT, or save it as a plain LoRA with path_initial_model_for_weight_conversion", text)
	}
	return fault.Unsupported("init_lora_weights is %.60s, which is not known to leave the base as it is", text)
}

// scaleOf returns the factor of a module's update, whose tensors have that rank.
func (s *settings) scaleOf(module string, rank int64) (float64, error) {
	if stated := s.ranks.find(module, s.rank); stated != float64(rank) {
		return 0, fault.Malformed("its factors have rank %d, and %s says %g", rank, settingsName, stated)
	}
	if s.isRS {
		return s.alphas.find(module, s.alpha) / math.Sqrt(float64(rank)), nil
	}
	return s.alphas.find(module, s.alpha) / float64(rank), nil
}

// saves reports whether a module is, or lies in, one of modules_to_save.
func (s *settings) saves(module string) bool {
	return slices.ContainsFunc(s.savedModules, func(saved string) bool { return strings.Contains("."+module+".", "."+saved+".") })
}

// tokensIn returns the rows that a module's trainable tokens stand for.
func (s *settings) tokensIn(module string) []int64 {
	rows, longest := s.tokens, 0
	for end, own := range s.tokensOf {
		if strings.HasSuffix("."+module, "."+end) && len(end) > longest {
			rows, longest = own, len(end)
		}
	}
	return rows
}

// patterns give some modules a number of their own. The first that matches counts.
type patterns []pattern

type pattern struct {
	modules *regexp.Regexp
	value   float64
}

// readsOtherwise finds what Go compiles, but takes in another sense than Python.
var readsOtherwise = lazy.Regexp(`\{,\d*\}|\[:\^?[a-z]+:\]`)

func parsePatterns(option string, table *config.Object) (all patterns, err error) {
	for _, key := range table.Keys() {
		var p pattern
		if p.modules, err = regexp.Compile(`^(.*\.)?(` + key + `)$`); err != nil || readsOtherwise().MatchString(key) {
			return nil, fault.Unsupported("%s has %.200q, a regular expression that Go cannot match as Python does", option, key)
		}
		if !table.Has(key) || table.Get(key, &p.value) != nil {
			return nil, fault.Malformed("%s gives %.200q no number", option, key)
		}
		all = append(all, p)
	}
	return all, nil
}

func (all patterns) find(module string, otherwise float64) float64 {
	for _, p := range all {
		if p.modules.MatchString(module) {
			return p.value
		}
	}
	return otherwise
}
