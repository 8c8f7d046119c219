"""Writes testdata/lora-architectures/: tiny models whose stored tensors are not those that PEFT adapts.

Each folder has a base, an all-linear adapter, and the checkpoint that transformers saves once PEFT has merged the two.
It needs scripts/requirements/frameworks.txt.
"""

import shutil
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model

import answers

FOLDER = answers.TESTDATA / "lora-architectures"
TOKENS = {"vocab_size": 4, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
BLOCK = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**TOKENS, **BLOCK, "num_key_value_heads": 1, "head_dim": 4}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
STACKS: dict[str, Any] = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def scramble(model: Any) -> Any:
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.5)
    return model


def case(name: str, model_class: Any, settings: Any, is_stacked: bool = False, **options: Any) -> None:
    folder = FOLDER / name
    model = scramble(model_class(model_class.config_class(**settings) if isinstance(settings, dict) else settings))
    model.save_pretrained(folder / "base", save_original_format=not is_stacked)
    config = LoraConfig(**{"r": 2, "lora_alpha": 3, "target_modules": "all-linear", **options})
    adapted = scramble(get_peft_model(model, config))
    adapted.save_pretrained(folder / "adapter")
    adapted.merge_and_unload().save_pretrained(folder / "merged", save_original_format=not is_stacked)
    for unused in ("adapter/README.md", "merged/config.json", "*/generation_config.json"):
        for path in folder.glob(unused):
            path.unlink()


torch.manual_seed(0)
shutil.rmtree(FOLDER, ignore_errors=True)
t = transformers
case(
    "renamed",
    t.LlavaForConditionalGeneration,
    {"text_config": TEXT, "vision_config": {**BLOCK, "image_size": 2, "patch_size": 2}},
)
case("experts-apart", t.MixtralForCausalLM, TEXT | EXPERTS)
case("experts-stacked", t.MixtralForCausalLM, TEXT | EXPERTS, is_stacked=True)
case("experts-square", t.MixtralForCausalLM, TEXT | EXPERTS | {"intermediate_size": 4}, use_rslora=True)
case("experts-transposed", t.GptOssForCausalLM, TEXT | EXPERTS | {"intermediate_size": 8}, **STACKS)
case("chunked", t.NomicBertForMaskedLM, TOKENS | BLOCK, target_modules=["q_proj", "v_proj"], use_dora=True)
case("split", t.Glm4MoeForCausalLM, t.SarvamMoEConfig(**TEXT), target_modules=["q_proj", "v_proj"])
VISION = {**BLOCK, "hidden_size": 16, "patch_size": 1, "pos_emb_height": 1, "pos_emb_width": 1, "pos_emb_time": 1}
KIMI = {"text_config": {**TEXT, "model_type": "llama"}, "vision_config": VISION, "projection_hidden_size": 16}
case("rotary-order", t.Kimi_K25ForConditionalGeneration, KIMI, target_modules=".*vision.*(k_proj|v_proj|fc1)")
