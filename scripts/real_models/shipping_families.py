"""A small random model of each family, written as a GGUF. It needs the frameworks environment.

python -m real_models.shipping_families CONVERTER LLAMA_BIN [CASE...]
"""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from harness import CheckError, same
from harness.mount import read_json, tensorfs
from real_models.hf_names_transformers import convert, import_converter, load

_PROMPT = "Pack my box with five dozen liquor jugs, or 12 crates of the same."
_VOCABULARY = 272
_TOLERANCE = 5e-3  # of the logits' spread. llama.cpp looks GELU up in a table of float16.
_SIZES = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
_LINEAR = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.5}
_YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 16.0, "original_max_position_embeddings": 32}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"rope_type": "longrope", "rope_theta": 300.0, "short_factor": [1.5] * 16, "long_factor": [3.0] * 16}
_LOCAL = {"rope_type": "default", "rope_theta": 70.0}
_MINISTRAL = _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5, "beta_fast": 4.0}
_GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
_GEMMA3 = _GEMMA | {"num_hidden_layers": 7, "rope_parameters": {"full_attention": _LINEAR, "sliding_attention": _LOCAL}}
_GEMMA4 = {
    "head_dim": 32,
    "global_head_dim": 64,
    "sliding_window": 9,
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 5.0,
    "vocab_size_per_layer_input": _VOCABULARY,
}
_GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
_QWEN35 = {
    "head_dim": 64,
    "num_hidden_layers": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": _LOCAL | {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2], "mrope_interleaved": True},
}
_QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
# The converter joins these, which conda-forge's llama.cpp runs only apart.
_JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


class _Case(NamedTuple):
    model_type: str
    settings: dict[str, Any]
    outer_type: str = ""  # of the multimodal model around it
    needs_config: bool = False  # to go back, as the GGUF keeps its rope only as a table


_CASES = {
    "llama": _Case("llama", {"head_dim": 32, "attention_bias": True, "mlp_bias": True, "rope_parameters": _LINEAR}),
    "llama-yarn": _Case("llama", {"tie_word_embeddings": True, "rope_parameters": _YARN | {"attention_factor": 0.8}}),
    "llama-3": _Case("llama", {"rope_parameters": _LLAMA3, "intermediate_size": 256}, needs_config=True),
    "llama-70b": _Case("llama", {"num_hidden_layers": 80, "intermediate_size": 32}),
    "mistral": _Case("mistral", {"sliding_window": None, "num_hidden_layers": 17, "intermediate_size": 256}),
    "mixtral": _Case("mixtral", {"num_local_experts": 8, "num_experts_per_tok": 3, "intermediate_size": 256}),
    "ministral3": _Case("ministral3", {"head_dim": 32, "rope_parameters": _MINISTRAL}),
    "mistral3": _Case("mistral", {"sliding_window": None, "tie_word_embeddings": True}, outer_type="mistral3"),
    "qwen2": _Case("qwen2", {"rope_parameters": _YARN}),
    "qwen3": _Case("qwen3", {"head_dim": 32, "hidden_size": 96, "tie_word_embeddings": True}),
    "qwen3-moe": _Case("qwen3_moe", _QWEN_EXPERTS | {"norm_topk_prob": True}),
    "qwen3.5": _Case("qwen3_5_text", _QWEN35 | {"full_attention_interval": 2}, outer_type="qwen3_5"),
    "qwen3.5-moe": _Case("qwen3_5_moe_text", _QWEN35 | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 64}),
    "gemma2": _Case("gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": _Case("gemma3_text", _GEMMA3, outer_type="gemma3"),
    "gemma3-period": _Case("gemma3_text", _GEMMA3 | {"sliding_window_pattern": 3, "tie_word_embeddings": False}),
    "gemma4": _Case(
        "gemma4_text",
        _GEMMA4 | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 3, "use_double_wide_mlp": True},
    ),
    "gemma4-moe": _Case(
        "gemma4_text",
        _GEMMA4
        | _GEMMA4_EXPERTS
        | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    "gpt-oss": _Case(
        "gpt_oss",
        {"num_local_experts": 6, "head_dim": 64, "sliding_window": 9, "rope_parameters": _YARN | {"truncate": True}},
    ),
    "phi3": _Case("phi3", {"partial_rotary_factor": 0.5, "num_hidden_layers": 9}),
    "phi3-long": _Case(
        "phi3",
        {"rope_parameters": _LONG, "original_max_position_embeddings": 32, "partial_rotary_factor": 0.5},
        needs_config=True,
    ),
    "gpt2": _Case("gpt2", {"n_ctx": 512, "layer_norm_epsilon": 1e-2}),
}


def _save_tokenizer(folder: Path) -> None:
    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=tokens[0]).save_pretrained(folder)


def _build(case: _Case) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(case.model_type, **json.loads(json.dumps(_SIZES | case.settings)))
    auto_class = transformers.AutoModelForCausalLM
    if case.outer_type:
        vision = _VISION | ({"depth": 1, "num_heads": 2} if case.outer_type == "qwen3_5" else {})
        config = transformers.AutoConfig.for_model(case.outer_type, text_config=config, vision_config=vision)
        auto_class = transformers.AutoModelForImageTextToText
    model = auto_class.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for name, weight in model.state_dict().items():  # no weight keeps a value that would hide a mistake
        is_vector = weight.ndim < 2 or "conv1d" in name
        is_factor = "scal" in name or ("norm" in name and weight.mean() > 0.5)
        weight.copy_(torch.randn_like(weight) * (0.25 if is_vector else 0.07) + is_factor)
        if case.model_type == "gemma4_text" and "q_norm" in name:
            weight.mul_(0.125)  # nothing else scales its attention, which would then magnify every rounding
        weight.copy_((weight * 1024).round() / 1024)  # in steps that survive adding 1
    return model


def _run(tool: Path, *arguments: str | Path) -> None:
    done = subprocess.run([tool, *arguments], capture_output=True, timeout=600, check=False)
    if done.returncode:
        raise CheckError(f"{tool.name} ended with {done.returncode}: {done.stderr[-600:]!r}")


def _llama_logits(tools: Path, source: Path) -> tuple[Any, Any]:
    """The prompt's tokens, and the logits after the last."""
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "256", "-t", "1", "--no-warmup")
    saved = source.with_suffix(".logits")
    _run(tools / "llama-debug", "-m", source, "-p", _PROMPT, *exact, "--save-logits", "--logits-output-dir", saved)
    stem = saved / f"llamacpp-{source.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)


def _error(model: Any, tokens: Any, want: Any) -> float:
    got = model(input_ids=torch.tensor(tokens.tolist())[None]).logits[0, -1].numpy()
    return float(np.abs(got - want).max() / want.std())


def _tensors(path: Path) -> dict[str, Any]:
    import gguf  # the converter's own copy, which it cannot do without

    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def _compare_with_converter(converter: str, model: Any, folder: Path, ours: Path) -> Path:
    """Returns the converter's file, which has no tokenizer."""
    theirs, copy = ours.with_name("theirs.gguf"), folder.with_name("copy")
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    # Gemma 3's converter cuts the embedding to the number of tokens.
    (copy / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [0] * _VOCABULARY}, "added_tokens": []}))
    writer = import_converter(converter, "conversion").get_model_class(type(model).__name__)
    writer = getattr(writer, "Ministral3Model", writer)
    with (
        mock.patch.object(writer, "set_vocab"),
        mock.patch.object(writer, "no_mtp", new=True, create=True),  # transformers builds no such layer
        contextlib.redirect_stderr(io.StringIO()),  # its progress bar
    ):
        convert(converter, str(copy), str(theirs))
    got, want = ({name: tensor.data for name, tensor in _tensors(path).items()} for path in (ours, theirs))
    for name in list(want):
        for joined, parts in _JOINED.items():
            if f".{joined}." in name:
                got[name] = np.concatenate([got.pop(name.replace(joined, part)) for part in parts])
    same("the names that only one file has", sorted(got.keys() ^ want.keys()), [])
    for name, data in want.items():
        np.testing.assert_allclose(got[name], data, rtol=1e-6, err_msg=name)
    return theirs


def _compare_types(tools: Path, folder: Path, floats: Path) -> None:
    ours, theirs = floats.with_name("ours-q.gguf"), floats.with_name("theirs-q.gguf")
    for kind in ("q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"):
        tensorfs("convert", folder, ours, "--quantize", kind, "--force")
        _run(tools / "llama-quantize", floats, theirs, kind, "1")
        got, want = ({(n, t.tensor_type.name) for n, t in _tensors(path).items()} for path in (ours, theirs))
        same(f"the types in {kind} that llama-quantize does not give", sorted(got ^ want), [])
    _llama_logits(tools, ours)
    tensorfs("convert", theirs, ours, "--dequantize", "--force")
    tensorfs("diff", theirs, ours, "--hf-names", "--dtype", "float32")  # blocks are rearranged as their values are


def _check_mxfp4(converter: str, model: Any, folder: Path, tools: Path) -> None:
    """Gives gpt-oss random experts in its published form. They must stay MXFP4, with the same values."""
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj")]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.randint(120, 123, (experts, outputs, inputs // 32), dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors")
    config = read_json(folder / "config.json") | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config))
    packed, dense = folder.with_name("packed.gguf"), folder.with_name("dense.gguf")
    tensorfs("convert", folder, packed)
    tensorfs("convert", folder, dense, "--dequantize")
    same("the experts' type", _tensors(packed)["blk.0.ffn_up_exps.weight"].tensor_type.name, "MXFP4")
    _compare_with_converter(converter, model, folder, packed)
    tensorfs("convert", packed, folder.with_name("unpacked.gguf"), "--dequantize")
    for name, tensor in _tensors(folder.with_name("unpacked.gguf")).items():
        np.testing.assert_array_equal(tensor.data, _tensors(dense)[name].data, err_msg=name)
    _llama_logits(tools, packed)


def _check(case: _Case, converter: str, tools: Path, scratch: Path) -> float:
    folder, ours, model = scratch / "model", scratch / "ours.gguf", _build(case)
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    tensorfs("convert", folder, ours)
    tokens, logits = _llama_logits(tools, ours)
    error = _error(model, tokens, logits)
    if not error < _TOLERANCE:
        raise CheckError(f"llama.cpp's logits differ from transformers' by {error:.2g} of their spread")

    theirs = _compare_with_converter(converter, model, folder, ours)
    _compare_types(tools, folder, ours)

    original = model(input_ids=torch.tensor(tokens.tolist())[None]).logits[0, -1].numpy()
    ways_back: list[tuple[str | Path, ...]] = [(theirs, "--config", folder)]
    if not case.needs_config:
        ways_back.append((ours,))
    for number, (source, *flags) in enumerate(ways_back):
        back = scratch / f"back{number}"
        tensorfs("convert", source, f"{back}/", "--hf-names", *flags)
        restored = load(back)
        restored.set_attn_implementation("eager")
        if not (lost := _error(restored, tokens, original)) < 1e-4:
            raise CheckError(f"after --hf-names {flags}, the logits differ by {lost:.2g} of their spread")
    if not case.needs_config:  # the config that --hf-names makes has the keys that published models have
        _save_tokenizer(back)
        tensorfs("convert", back, scratch / "again.gguf")
        np.testing.assert_allclose(_llama_logits(tools, scratch / "again.gguf")[1], logits, atol=1e-4)
    if case.model_type == "gpt_oss":
        _check_mxfp4(converter, model, folder, tools)
    return error


def main(converter: str, tools: str, *chosen: str) -> int:
    """Returns the exit status."""
    failures = 0
    for name in chosen or _CASES:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                error = _check(_CASES[name], converter, Path(tools), Path(scratch))
            except Exception as failure:
                print(f"  {name}: FAILED: {failure!r:.1000}", file=sys.stderr)
                failures += 1
            else:
                print(f"  {name}: the logits are within {error:.1g} of their spread", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    sys.exit(main(*sys.argv[1:]))
