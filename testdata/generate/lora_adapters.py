"""Writes testdata/lora/: tiny bases, and PEFT's adapters for them. It needs scripts/requirements/frameworks.txt.

Each adapter's expected.safetensors has the weights that PEFT merges, which are checked here to compute what PEFT
computes without merging. Its metadata names the base, and says what config.json must then hold.
"""

import copy
import json
import shutil
from collections.abc import Callable
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file
from torch import Tensor, nn

import answers

FOLDER = answers.TESTDATA / "lora"
TOKENS = torch.arange(10)[None]
LLAMA = {"vocab_size": 10, "hidden_size": 4, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2}
GPT2 = {
    "vocab_size": 10,
    "n_embd": 4,
    "n_layer": 1,
    "n_head": 2,
    "n_positions": 10,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
Model = Any


class Layers(nn.Module):  # type: ignore[misc]
    """The kinds of layer that language models lack."""

    def __init__(self) -> None:
        super().__init__()
        self.line, self.plane, self.space = nn.Conv1d(2, 3, 2), nn.Conv2d(3, 3, (2, 3)), nn.Conv3d(2, 3, (1, 2, 2))
        self.attention = nn.MultiheadAttention(4, 2)

    def forward(self, tokens: Tensor) -> list[Tensor]:
        x = torch.linspace(-1, 1, 24)
        outputs = [self.line(x.view(1, 2, 12)), self.plane(x.view(1, 3, 2, 4)), self.space(x.view(1, 2, 2, 2, 3))]
        outputs.append(self.attention(*[x.view(6, 4)] * 3)[0])
        return [torch.cat([output.flatten() for output in outputs])]


def scramble(model: Model) -> Model:
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.5)
    return model.eval()


def make_bases() -> dict[str, Model]:
    bases = {
        "llama": transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, attention_bias=True)),
        "tied": transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, tie_word_embeddings=True)),
        "gpt2": transformers.GPT2LMHeadModel(transformers.GPT2Config(**GPT2)),
        "layers": Layers(),
    }
    for name, model in bases.items():
        folder = FOLDER / "bases" / name
        folder.mkdir(parents=True)
        save_file(weights_of(scramble(model)), folder / "model.safetensors")
        if name != "layers":
            model.config.architectures = [type(model).__name__]
            model.config.save_pretrained(folder)
    return bases


def weights_of(model: Model) -> dict[str, Tensor]:
    """As the hub has them: without a tied head, and GPT-2's without their prefix."""
    weights = {name.removeprefix("transformer."): t.clone().contiguous() for name, t in model.state_dict().items()}
    if "lm_head.weight" in weights and is_tied(model):
        del weights["lm_head.weight"]
    return weights


def is_tied(model: Model) -> bool:
    return bool(torch.equal(model.get_input_embeddings().weight, model.get_output_embeddings().weight))


def case(
    name: str,
    base: str,
    prepare: Callable[[Model], Model] = lambda model: model,
    scale: float = 1,
    save: dict[str, bool] | None = None,
    **options: Any,
) -> None:
    folder = FOLDER / name
    config = LoraConfig(**{"r": 2, "lora_alpha": 3, **options})
    trained = scramble(get_peft_model(prepare(copy.deepcopy(BASES[base])), config))
    trained.save_pretrained(folder, **(save or {}))
    (folder / "README.md").unlink()
    adapted = PeftModel.from_pretrained(prepare(copy.deepcopy(BASES[base])), folder).eval()
    for layer in adapted.modules():
        if isinstance(layer, LoraLayer):
            layer.set_scale("default", scale)
    want = adapted(TOKENS)[0]
    for layer in adapted.modules():  # or PEFT would merge an update of one tied table into both
        if isinstance(layer, nn.Embedding):
            layer.weight = nn.Parameter(layer.weight.clone())
    merged = adapted.merge_and_unload()
    torch.testing.assert_close(merged(TOKENS)[0], want, rtol=1e-4, atol=1e-4)
    weights, settings = weights_of(merged), {}
    if hasattr(merged, "lm_head"):
        settings = {"tie_word_embeddings": is_tied(merged), "vocab_size": merged.config.vocab_size}
    metadata = {"base": base, "scale": str(scale), "config": json.dumps(settings)}
    save_file(weights, folder / "expected.safetensors", metadata)
    if name == "checkpoint":  # as a trainer saves the whole state, with the adapter's name in it
        state = {key: t.clone() for key, t in trained.state_dict().items()}
        save_file(state, folder / "adapter_model.safetensors")


def resized(model: Model) -> Model:
    model.resize_token_embeddings(12, mean_resizing=False)
    return model


def classifier(model: Model) -> Model:
    with_score = transformers.LlamaForSequenceClassification(model.config)
    with_score.model = model.model
    return with_score


torch.manual_seed(0)
shutil.rmtree(FOLDER, ignore_errors=True)
BASES = make_bases()
Q, EMBED, HEAD = ["q_proj"], ["embed_tokens"], ["lm_head"]
TABLES = {"save_embedding_layers": True}
PATTERNS = {"rank_pattern": {"proj": 9, r"\d\.mlp\.(up|down)_proj": 3}, "alpha_pattern": {"v_proj": 0.5, ".*v_proj": 7}}

case("patterns", "llama", scale=-0.7, target_modules="all-linear", use_rslora=True, **PATTERNS)  # type: ignore[arg-type]
case("biases", "llama", scale=0.5, target_modules=Q, lora_bias=True, bias="all")
case("pickled", "llama", save={"safe_serialization": False}, target_modules=Q, use_dora=True)
case("checkpoint", "llama", target_modules=Q + EMBED, use_dora=True, modules_to_save=["mlp", "lm_head"])
case("dora", "llama", scale=0.5, target_modules=["up_proj", *Q, *EMBED], use_dora=True)
case("resized", "llama", resized, save=TABLES, target_modules=Q + EMBED, modules_to_save=HEAD)
case("classifier", "tied", classifier, target_modules=Q + EMBED, task_type="SEQ_CLS")
case("gpt2-dora", "gpt2", target_modules=["c_attn", "c_proj"], use_dora=True)
case("gpt2-head", "gpt2", target_modules=["attn.c_proj", "lm_head"])
case("layers", "layers", target_modules=["line", "plane", "space", "attention"])
case("layers-dora", "layers", target_modules=["line", "plane", "space"], use_dora=True)
case("tied-embedding", "tied", target_modules=EMBED)
case("tied-both", "tied", target_modules=EMBED + HEAD)
case("tied-saved", "tied", target_modules=Q, modules_to_save=EMBED)
case("tied-saved-alike", "tied", target_modules=Q, modules_to_save=EMBED, ensure_weight_tying=True)
case("tied-resized", "tied", resized, save=TABLES, target_modules=Q)
case("tied-resized-head", "tied", resized, save=TABLES, target_modules=Q, modules_to_save=HEAD)
case("tied-tokens", "tied", target_modules=Q, trainable_token_indices=[7, 2])
case("tied-tokens-resized", "tied", resized, save=TABLES, target_modules=Q, trainable_token_indices=[11, 10])
case("tied-tokens-apart", "tied", target_modules=Q, trainable_token_indices={"embed_tokens": [1], "lm_head": [3, 4]})
case("tied-factors-alike", "tied", target_modules=EMBED, ensure_weight_tying=True)
