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
	"inference_mode", "layers_pattern", "layers_to_transform", "loftq_config", "lora_dropout", "lora_ga_config",
	"megatron_core", "merge_weights", "peft_type", "qalora_group_size", "revision", "runtime_config", "target_modules",
	"lora_dtype", "lorap_emb_lr", "lorap_lr_ratio", // ms-swift adds these
}

// isToolsKey matches the keys in which a tool records itself or its run. PEFT ignores them on loading.
var isToolsKey = lazy.Matcher(`^(_|(unsloth|axolotl|swift|llamafactory|torchtune|trl|mlflow|wandb)_)|_version$`)

// reasons say why an option that is set cannot be merged.
var reasons = map[string]string{
	"alora_invocation_tokens": "an activated LoRA acts only after those tokens, which no weight can do",
	"arrow_config":            "Arrow picks among adapters for each token, which no weight can do",
	"enable_lora":             "the factors cover only parts of a fused weight",
	"layer_replication":       "the adapter is for a model with repeated layers",
	"use_qalora":              "QA-LoRA pools its inputs, and PEFT does not merge it either",
}

var (
	unsetValues = []string{"null", "false", `""`, "[]", "{}"}
	// plainStarts are the values of init_lora_weights that leave the base as it is.
	plainStarts    = []string{"null", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`, `"mica"`, `"nora"`}
	alteringStarts = lazy.Regexp(`^"(pissa|olora|corda|astra|loftq|lora_ga)`)
)

// settings are what adapter_config.json says of the merge.
type settings struct {
	rank, alpha   float64
	ranks, alphas patterns
	isRSLoRA      bool
	isDoRA        bool
	hasBias       bool
	fanInFanOut   bool
	ensuresTying  bool
	task          string
	class         string // of the model that was adapted, if it is recorded
	version       string // of PEFT

	savedModules     []string
	targetParameters []string
	tokens           []int64            // of the input embedding
	tokensOf         map[string][]int64 // instead of tokens, by the end of a module's path

	isFromUnsloth bool
	expertLayout  string         // Unsloth's lora_B_layout
	expertLayouts *config.Object // the same by parameter
}

func readSettings(ctx context.Context, m *model.Model) (*settings, error) {
	file, err := config.Read(ctx, m, settingsName)
	if err != nil {
		return nil, err
	}
	if file == nil {
		return nil, errNoSettings()
	}
	return parseSettings(file)
}

func errNoSettings() error {
	return fault.Unsupported("it is no PEFT adapter: it has no %s, which gives the update's scale", settingsName)
}

func parseSettings(file *config.Object) (*settings, error) {
	if file.String("peft_type") != "LORA" {
		return nil, fault.Unsupported("its peft_type is %.60s, and only LORA can be merged", file.Text("peft_type"))
	}
	s := &settings{rank: 8, alpha: 8}
	var ranks, alphas config.Object
	known := map[string]any{
		"r":                       &s.rank,
		"lora_alpha":              &s.alpha,
		"rank_pattern":            &ranks,
		"alpha_pattern":           &alphas,
		"use_rslora":              &s.isRSLoRA,
		"use_dora":                &s.isDoRA,
		"lora_bias":               &s.hasBias,
		"fan_in_fan_out":          &s.fanInFanOut,
		"ensure_weight_tying":     &s.ensuresTying,
		"task_type":               &s.task,
		"modules_to_save":         &s.savedModules,
		"target_parameters":       &s.targetParameters,
		"trainable_token_indices": &s.tokens,
		"lora_B_layout":           &s.expertLayout,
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
		case !slices.Contains(harmless, key) && !isToolsKey(key) && !slices.Contains(unsetValues, text):
			reason := cmp.Or(reasons[key], "this option is not known to leave the merge as it is; "+
				"if it does, take it out of "+settingsName)
			err = fault.Unsupported("%.60q is %.60s: %s", key, text, reason)
		}
		if err != nil {
			return nil, err
		}
	}
	s.readProvenance(file)
	var rankErr, alphaErr error
	s.ranks, rankErr = parsePatterns("rank_pattern", &ranks)
	s.alphas, alphaErr = parsePatterns("alpha_pattern", &alphas)
	return s, cmp.Or(rankErr, alphaErr)
}

// readProvenance reads what the file says of the tools and the class that the adapter was trained with.
func (s *settings) readProvenance(file *config.Object) {
	const expertsKey = "unsloth_fused_expert_lora"
	mapping := file.Object("auto_mapping")
	s.version = file.String("peft_version")
	s.class = mapping.String("base_model_class")
	s.expertLayouts = cmp.Or(file.Object(expertsKey), mapping.Object(expertsKey))
	s.isFromUnsloth = slices.ContainsFunc(slices.Concat(file.Keys(), mapping.Keys()), func(key string) bool {
		return strings.HasPrefix(key, "unsloth_")
	})
}

// groupsByExpert reports whether the columns of a stack's lora_B are grouped by expert, as Unsloth trained them before
// it took PEFT's order. Only its later versions record which they use.
func (s *settings) groupsByExpert(parameter string) (bool, error) {
	const key = "lora_B_layout"
	own := s.expertLayouts.Object("parameters").Object(parameter).String(key)
	switch stated := cmp.Or(own, s.expertLayouts.String(key), s.expertLayout); {
	case stated == "grouped_by_expert":
		return true, nil
	case stated == "rank_major", stated == "" && !s.isFromUnsloth:
		return false, nil
	case stated != "":
		return false, fault.Unsupported("%s is %.60q, which is not known", key, stated)
	}
	return false, fault.Unsupported("Unsloth has saved the factors of fused experts in two layouts of the same shape, "+
		`and %s does not say which; add %q: "grouped_by_expert" for its older one, or "rank_major" for PEFT's`,
		settingsName, key)
}

func checkStart(text string) error {
	switch lower := strings.ToLower(text); {
	case slices.Contains(plainStarts, lower):
		return nil
	case alteringStarts().MatchString(lower):
		return fault.Unsupported("init_lora_weights is %.60s, so it was trained on an altered base, and adding it to "+
			"the original would be wrong; merge it with PEFT, or save it as a plain LoRA with "+
			"path_initial_model_for_weight_conversion", text)
	}
	return fault.Unsupported("init_lora_weights is %.60s, which is not known to leave the base as it is", text)
}

// scaleOf returns the factor of a module's update, whose tensors have that rank.
func (s *settings) scaleOf(module string, rank int64) (float64, error) {
	if stated := s.ranks.find(module, s.rank); stated != float64(rank) {
		return 0, fault.Malformed("its factors have rank %d, and %s says %g", rank, settingsName, stated)
	}
	if s.isRSLoRA {
		return s.alphas.find(module, s.alpha) / math.Sqrt(float64(rank)), nil
	}
	return s.alphas.find(module, s.alpha) / float64(rank), nil
}

// taskHeads are the modules that PEFT saves for a task, whether or not modules_to_save lists them.
var taskHeads = map[string][]string{
	"SEQ_CLS":            {"classifier", "score"},
	"TOKEN_CLS":          {"classifier", "score"},
	"QUESTION_ANS":       {"qa_outputs"},
	"FEATURE_EXTRACTION": {},
}

// isHeadless reports whether the adapter's task has no table of output tokens.
func (s *settings) isHeadless() bool { return taskHeads[s.task] != nil }

// saves reports whether PEFT trains a copy of a module.
func (s *settings) saves(module string) bool {
	isIn := func(key string) bool { return isInModule(module, key) }
	return slices.ContainsFunc(s.savedModules, isIn) || slices.ContainsFunc(taskHeads[s.task], isIn)
}

// isInModule reports whether a path is, or lies in, a module whose path ends with key. As in PEFT, the key may start
// within a word, so "classifier" matches "pre_classifier".
func isInModule(path, key string) bool { return key != "" && strings.Contains(path+".", key+".") }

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

// readsOtherwise finds what Go compiles, but reads differently from Python.
var readsOtherwise = lazy.Regexp(`\{,\d*\}|\[:\^?[a-z]+:\]`)

func parsePatterns(option string, table *config.Object) (all patterns, err error) {
	for _, key := range table.Keys() {
		var p pattern
		p.modules, err = regexp.Compile(`^(.*\.)?(` + key + `)$`)
		if err != nil || readsOtherwise().MatchString(key) {
			return nil, fault.Unsupported("%s has %.200q, a regular expression that Go cannot match as Python does",
				option, key)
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
