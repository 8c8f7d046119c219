package togguf_test

import (
	"errors"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
)

func TestAModelWithCodeOfItsOwnIsRefused(t *testing.T) {
	for class, keys := range map[string]string{
		"LlamaBidirectionalModel": `"architectures": ["LlamaBidirectionalModel"]`,
		"MiniCPMForCausalLM": `"architectures": ["LlamaForCausalLM"],
			"auto_map": {"AutoModelForCausalLM": "modeling_minicpm.MiniCPMForCausalLM"}`,
	} {
		_, err := open(t, llama(1).With(keys).Write(t))
		if !errors.Is(err, tensor.ErrUnsupported) || !strings.Contains(err.Error(), class) {
			t.Errorf("%s: got %v", class, err)
		}
	}
}

func TestTheUsualNamesOfAClassAreTaken(t *testing.T) {
	for _, class := range []string{
		"LlamaForCausalLM", "LlamaModel", "LLaMAForCausalLM", "FSDPLlamaForCausalLM", "MistralForCausalLM",
		"GPT2LMHeadModel", "Gemma3TextModel", "Gemma4ForConditionalGeneration", "Qwen3_5MoeForConditionalGeneration",
		"Ministral3ForCausalLM", "Mistral3ForConditionalGeneration", "GptOssForCausalLM", "Phi3ForCausalLM",
	} {
		keys := `"architectures": ["` + class + `"], "auto_map": {"AutoModelForCausalLM": "modeling.` + class + `"}`
		if _, err := open(t, llama(1).With(keys).Write(t)); err != nil {
			t.Errorf("%s: %v", class, err)
		}
	}
}
