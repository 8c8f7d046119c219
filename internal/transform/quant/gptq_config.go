package quant

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// A packing is what the settings of GPTQ or AWQ say about one module.
type packing struct {
	bits, groupSize int64
	isShuffled      bool // g_idx does not follow from the group size
	isSymmetric     bool
	isLessOne       bool   // zero points are stored less one
	earlyWriter     string // GPTQModel's name and version, if one before 7.0 wrote the checkpoint
}

// packings are those of a checkpoint: the first override that matches a module counts.
type packings struct {
	packing
	overrides []override
}

type override struct {
	modules *regexp.Regexp
	packing
}

func (all packings) of(module string) packing {
	for _, o := range all.overrides {
		if o.modules.MatchString(module) {
			return o.packing
		}
	}
	return all.packing
}

// tuningKeys say how the codes were found, or which kernel is to run them.
var tuningKeys = strings.Fields(`
	damp_percent damp_auto_increment static_groups true_sequential act_group_aware hyb_act mse lm_head activation
	gptaq foem v2 hessian fallback failsafe model_name_or_path model_file_base_name name_or_path
	tokenizer dataset batch_size pad_token_id model_seqlen max_input_length cache_block_outputs
	block_name_to_quantize module_name_preceding_first_block modules_in_block_to_quantize modules_to_not_convert
	use_cuda_fp16 use_exllama disable_exllama exllama_config do_fuse fuse_max_seq_len modules_to_fuse
	provider autoround_version amp iters lr minmax_lr nsamples n_samples seqlen train_bs gradient_accumulate_steps
	enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input low_gpu_mem_usage scale_dtype
	quant_block_list to_quant_block_names`)

// read sets p from the keys that the general settings and an override share. more has further keys to accept.
func (p *packing) read(settings *config.Object, method string, more options) error {
	known := options{
		"bits": &p.bits, "w_bit": &p.bits, "wbits": &p.bits, "group_size": &p.groupSize, "q_group_size": &p.groupSize,
		"desc_act": &p.isShuffled, "sym": &p.isSymmetric, "pack_dtype": oneOf{`"int32"`}, "data_type": oneOf{`"int"`},
		"adapter": oneOf{"{}"}, "rotation": oneOf{},
	}
	for _, key := range tuningKeys {
		known[key] = anything
	}
	maps.Copy(known, more)
	err := known.read(settings)
	switch {
	case err != nil:
		return err
	case p.bits != 4 && (method == "awq" || !slices.Contains([]int64{2, 3, 8}, p.bits)):
		return fault.Unsupported(`"bits" is %d, which is not supported`, p.bits)
	case p.groupSize < 1 && p.groupSize != -1:
		return fault.Malformed(`"group_size" cannot be %d`, p.groupSize)
	}
	return nil
}

// readPackings reads both copies of the settings, since transformers goes by config.json
// and GPTQModel by quantize_config.json.
func readPackings(c *checkpoint) (packings, error) {
	all, err := readPackingsIn(c.settings, c.method)
	if err != nil || c.repeated == nil {
		return all, err
	}
	repeated, err := readPackingsIn(c.repeated, c.method)
	if err != nil {
		return all, fmt.Errorf("quantize_config.json: %w", err)
	}
	if repeated.isLessOne != all.isLessOne {
		return all, fault.Malformed("config.json and quantize_config.json differ on the checkpoint_format")
	}
	all.earlyWriter = cmp.Or(all.earlyWriter, repeated.earlyWriter)
	if repeated.overrides != nil {
		all.overrides = repeated.overrides // their order counts, and transformers sorts the keys of config.json
	}
	return all, nil
}

var beforeGPTQModel7 = lazy.Regexp(`gptqmodel:[0-6]\.[\w.+-]*`)

func readPackingsIn(settings *config.Object, method string) (all packings, err error) {
	writer := settings.Object("meta").Text("quantizer")
	all.packing = packing{bits: 4, groupSize: 128, earlyWriter: beforeGPTQModel7().FindString(writer)}
	var dynamic *config.Object
	more := options{
		"dynamic": &dynamic, "meta": anything, "method": oneOf{`"` + method + `"`}, "is_marlin_format": oneOf{"false"},
		"backend": anything, "checkpoint_format": new(string), "format": new(string), "version": new(string),
	}
	formats := []string{"gptq", "gptq_v2"}
	if method == "awq" {
		formats = []string{"gemm"}
		more["zero_point"] = oneOf{"true"}
		// Unlike AutoAWQ, GPTQModel and auto-round store zero points even if this key is false.
		if settings.Has("meta") || settings.Has("autoround_version") {
			more["zero_point"] = new(bool)
		}
	}
	if err := all.read(settings, method, more); err != nil {
		return all, err
	}
	if strings.EqualFold(settings.String("backend"), "llm-awq") {
		return all, refuse(settings, "backend")
	}
	for _, key := range []string{"checkpoint_format", "format", "version"} {
		if format := strings.ToLower(settings.String(key)); slices.Contains(formats, format) {
			formats = []string{format} // the other keys must agree
		} else if settings.Has(key) {
			return all, refuse(settings, key)
		}
	}
	all.isLessOne = formats[0] == "gptq"
	all.overrides, err = readOverrides(dynamic, all.packing, method)
	return all, err
}

// readOverrides reads GPTQModel's "dynamic", whose keys are regular expressions for the start of a module's name.
func readOverrides(dynamic *config.Object, base packing, method string) (overrides []override, err error) {
	for _, key := range dynamic.Keys() {
		if strings.HasPrefix(key, "-:") { // those modules have no codes
			continue
		}
		o, settings := override{packing: base}, new(config.Object)
		o.modules, err = regexp.Compile("^(?:" + strings.TrimPrefix(key, "+:") + ")")
		if err != nil {
			return nil, fault.Unsupported(`the pattern %.100q in "dynamic" is not supported`, key)
		}
		err = dynamic.Get(key, settings)
		if err == nil {
			err = o.read(settings, method, nil)
		}
		if err != nil {
			return nil, fmt.Errorf(`%.100q in "dynamic": %w`, key, err)
		}
		overrides = append(overrides, o)
	}
	return overrides, nil
}
