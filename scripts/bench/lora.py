"""Rows that merge a rank-16 LoRA into every matrix of a bfloat16 Llama-like model."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from bench import memory, pagecache, results, synthetic
from bench.race import race
from bench.subjects import spans_of
from bench.timing import Digests, Sample, clock, digests, timed
from harness import models, mount
from harness.clients import Array
from harness.environment import run_module
from harness.mount import mounted

_LAYERS, _RANK, _SCALE, _WIDTH, _TOKENS = 8, 16, 2, 2048, 256
_LIMIT_MIB = 256
_WEIGHTS = "model.safetensors"


def _write(folder: Path) -> None:
    """The factors are small multiples of a power of two, so any order of summing gives the same bytes."""
    random = np.random.default_rng(0)
    base = load_file(synthetic.llama(_LAYERS))
    merged = dict(base)
    factors: dict[str, Array] = {}
    for name, weight in base.items():
        if weight.ndim == 2:
            shapes = (_RANK, weight.shape[1]), (weight.shape[0], _RANK)
            a, b = (random.integers(-8, 9, shape).astype(np.float32) / 256 for shape in shapes)
            module = f"base_model.model.{name.removesuffix('.weight')}"
            factors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
            merged[name] = (weight.astype(np.float32) + b @ a * _SCALE).astype(weight.dtype)
    table = base["model.layers.0.self_attn.q_proj.weight"][:_TOKENS]
    rest = {"model.embed_tokens.weight": table, "model.norm.weight": table[0]}
    config = {"model_type": "llama", "dtype": "bfloat16", "vocab_size": _TOKENS, "tie_word_embeddings": True}
    config |= {"hidden_size": _WIDTH, "intermediate_size": 4 * _WIDTH, "num_hidden_layers": _LAYERS}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8}
    settings = {"peft_type": "LORA", "r": _RANK, "lora_alpha": _RANK * _SCALE, "target_modules": ".*_proj"}
    for part in "base", "adapter":
        (folder / part).mkdir(parents=True, exist_ok=True)
    save_file(base | rest, folder / "base" / _WEIGHTS)
    save_file(merged | rest, folder / _WEIGHTS)
    save_file(factors, folder / "adapter/adapter_model.safetensors")
    (folder / "base/config.json").write_text(json.dumps(config))
    (folder / "adapter/adapter_config.json").write_text(json.dumps(settings))


def folders() -> tuple[Path, Path, Path]:
    """The base's folder, the adapter's, and the file of their merge."""
    folder = models.kept(f"lora-{_LAYERS}-layers", _write)
    return folder / "base", folder / "adapter", folder / _WEIGHTS


def _digests(file: Path) -> Digests:
    spans = spans_of(file)
    return {k: digests({k: np.fromfile(file, np.uint8, len(at), offset=at.start)})[k] for k, at in spans.items()}


def lora_read() -> None:
    """the first read of each tensor under --lora at rank 16, against a mount of the merged file"""
    base, adapter, merged = folders()
    sizes = {name: len(at) for name, at in spans_of(merged).items()}

    def read(source: Path, *flags: str) -> Sample:
        pagecache.warm(source)
        with mounted(source, *flags) as root:
            sample = timed(lambda: {name: np.fromfile(root / f"{name}.bin", np.uint8, n) for name, n in sizes.items()})
            if flags:
                results.limit("RssAnon", memory.mebibytes(memory.server(root), "RssAnon"), _LIMIT_MIB, "MiB")
            return sample

    everyone = {"stored": lambda: read(merged), "tensorfs": lambda: read(base / _WEIGHTS, "--lora", str(adapter))}
    race(everyone, _digests(merged), {"stored": 0.6})


def lora_convert() -> None:
    """convert --lora, against PEFT's load, merge and save without its imports, until the output is on disk"""
    base, adapter, merged = folders()

    def write(is_peft: bool) -> Sample:
        with tempfile.TemporaryDirectory(prefix="lora-") as out:
            subprocess.check_call(["sync"])  # what others wrote is not to be timed
            pagecache.warm(base / _WEIGHTS)
            if is_peft:
                seconds = float(run_module("frameworks", "bench.lora_peft", base, adapter, out))
            else:
                seconds, taken = clock(
                    lambda: memory.run([mount.binary, "convert", base, f"{out}/", "--lora", adapter])
                )
                results.limit("peak RssAnon", max(taken), _LIMIT_MIB, "MiB")
            seconds += clock(lambda: subprocess.check_call(["sync"]))[0]
            return Sample(seconds, merged.stat().st_size, _digests(Path(out, _WEIGHTS)))

    race({"PEFT": lambda: write(True), "tensorfs": lambda: write(False)}, _digests(merged), {"PEFT": 2})


JOBS = (lora_read, lora_convert)
