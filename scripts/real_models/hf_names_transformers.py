"""The part of hf_names that needs the frameworks environment.

python -m real_models.hf_names_transformers convert CONVERTER FOLDER GGUF
python -m real_models.hf_names_transformers answer ORIGINAL FOLDER...
python -m real_models.hf_names_transformers architectures CONVERTER
"""

import gc
import hashlib
import importlib
import json
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from harness import CheckError, same
from harness.mount import mounted, read_json, tensorfs

_VOCABULARY = 48
_SIZES = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}
_LINEAR = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.5}
_YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 4.0, "original_max_position_embeddings": 16}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"rope_type": "longrope", "rope_theta": 300.0, "short_factor": [1.5] * 6, "long_factor": [3.0] * 6}
_LOCAL = {"rope_type": "default", "rope_theta": 70.0}
_GEMMA = {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 5}


class _Case(NamedTuple):
    model_type: str
    settings: dict[str, Any]
    needs_config: bool = False


_CASES = {
    "llama": _Case("llama", {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "rope_parameters": _LINEAR}),
    "llama-tied-yarn": _Case("llama", {"tie_word_embeddings": True, "rope_parameters": _YARN | {"beta_fast": 2.0}}),
    "llama-3": _Case("llama", {"rope_parameters": _LLAMA3}, needs_config=True),
    "mistral": _Case("mistral", {"head_dim": 8, "sliding_window": None}),
    "mixtral": _Case("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 3}),
    "qwen2": _Case("qwen2", {"rope_parameters": _YARN | {"beta_slow": 0.3, "truncate": False}}),
    "qwen2-yarn-factor": _Case("qwen2", {"rope_parameters": _YARN | {"attention_factor": 2.0}}, needs_config=True),
    "qwen3": _Case("qwen3", {"head_dim": 16, "attention_bias": True, "tie_word_embeddings": True}),
    "qwen3-moe": _Case(
        "qwen3_moe", {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True}
    ),
    "gemma2": _Case("gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2-27b": _Case("gemma2", _GEMMA | {"num_hidden_layers": 46, "query_pre_attn_scalar": 12}),
    "gemma3": _Case(
        "gemma3_text",
        _GEMMA | {"num_hidden_layers": 7, "rope_parameters": {"full_attention": _LINEAR, "sliding_attention": _LOCAL}},
    ),
    "gemma3-27b": _Case(
        "gemma3_text", _GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 12, "final_logit_softcapping": 3.0}
    ),
    "phi3": _Case("phi3", {"sliding_window": 5, "partial_rotary_factor": 0.5, "tie_word_embeddings": True}),
    "phi3-long": _Case("phi3", {"rope_parameters": _LONG, "original_max_position_embeddings": 16}, needs_config=True),
    "gpt2": _Case("gpt2", {"n_ctx": 64, "n_inner": 40, "layer_norm_epsilon": 1e-3}),
}


def import_converter(converter: str, module: str) -> Any:
    """Imports a module of llama.cpp's converter from its folder."""
    sys.path[:0] = [converter, f"{converter}/gguf-py"]
    logging.disable(logging.WARNING)
    return importlib.import_module(module)


def convert(converter: str, folder: str, target: str) -> None:
    """Runs llama.cpp's converter, for float32."""
    with mock.patch("sys.argv", ["convert", folder, "--outtype", "f32", "--outfile", target]):
        import_converter(converter, "convert_hf_to_gguf").main()


def load(folder: str | Path) -> Any:
    """Loads a model that must have exactly the weights of its class."""
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype="float32", output_loading_info=True)
    same(f"what {folder} lacks or has to spare", [found for found in report.values() if found], [])
    return model.requires_grad_(False)


def _answer(*folders: str) -> None:
    from transformers import AutoTokenizer

    tokenizer, answers = AutoTokenizer.from_pretrained(folders[0]), []
    question = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    for model in map(load, folders):
        tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        logits = hashlib.sha256(model(**inputs).logits.numpy().tobytes()).hexdigest()
        answers.append({"text": tokenizer.decode(tokens), "logits": logits})
    json.dump(answers, sys.stdout)


def _write(case: _Case, converter: str, folder: Path, target: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    settings = _SIZES | {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2} | case.settings
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(case.model_type, **json.loads(json.dumps(settings))))
    for weight in model.parameters():  # large, so that every setting shows, and in steps that survive adding 1
        weight.data = (torch.randn_like(weight) * 256).round() / 1024
    model.save_pretrained(folder)
    # Gemma 3's converter counts the tokens. Nothing else here needs a tokenizer.
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [0] * _VOCABULARY}, "added_tokens": []}))
    writer = import_converter(converter, "conversion").get_model_class(type(model).__name__)
    with mock.patch.object(writer, "set_vocab"):
        convert(converter, str(folder), str(target))


def _check_logits(folder: Path, source: Path, *, needs_config: bool = False) -> None:
    import torch

    tokens = torch.arange(40)[None] * 7 % _VOCABULARY
    with mounted(source, "--hf-names") as root:
        view = root / ".tensorfs/safetensors"
        try:
            read_json(view / "config.json")
        except OSError:
            same("status asks for --config", "--config" in tensorfs("status", root).stdout, True)
            if needs_config:
                return
            raise
        if needs_config:
            raise CheckError("config.json opens")
        error = (load(view)(tokens).logits - load(folder)(tokens).logits).abs().max().item()
        gc.collect()  # a model that is left keeps its weights mapped, and the mount busy
    same("the logits' error", error, 0)


def _architectures(converter: str) -> None:
    for name, case in _CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = Path(scratch, name), Path(scratch, "model.gguf")
            _write(case, converter, folder, source)
            tensorfs("diff", folder, source, "--hf-names")
            _check_logits(folder, source, needs_config=case.needs_config)
            shutil.copy(folder / "config.json", scratch)
            _check_logits(folder, source)
        print(f"  {name}: the same logits, {'only' if case.needs_config else 'without and'} with its config")


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    programs: dict[str, Any] = {"convert": convert, "answer": _answer, "architectures": _architectures}
    programs[sys.argv[1]](*sys.argv[2:])
