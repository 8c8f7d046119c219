"""Rows that quantise a bfloat16 Llama-like model with convert, until the output is on disk."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import xxhash
from safetensors.numpy import load_file, save_file

from bench import memory, pagecache, results, synthetic
from bench.race import race
from bench.subjects import spans_of
from bench.timing import Digests, Sample, clock
from harness import models, mount
from harness.environment import run_module
from real_models import hf_names, llama_cpp

_LAYERS, _WIDTH = 8, 2048
_LIMIT_MIB = 256
_WEIGHTS = "model.safetensors"
_UNIT = "M weights/s"
_LIBRARIES = "bench.quantizing_libraries"

# Writes its result at a path, and returns the seconds that this took.
Writer = Callable[[Path], float]


def _write_source(folder: Path) -> None:
    """The tokenizer is SmolLM2's, since a GGUF needs one that llama.cpp's converter knows."""
    folder.mkdir(exist_ok=True)
    real = models.snapshot(hf_names.SMOLLM2)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(real / name, folder / name)
    config = json.loads((real / "config.json").read_bytes())
    config |= {"hidden_size": _WIDTH, "intermediate_size": 4 * _WIDTH, "num_hidden_layers": _LAYERS}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(synthetic.llama(_LAYERS))
    table = np.resize(tensors["model.layers.0.mlp.up_proj.weight"], (config["vocab_size"], _WIDTH))
    save_file(tensors | {"model.embed_tokens.weight": table, "model.norm.weight": table[0]}, folder / _WEIGHTS)


def _source() -> Path:
    return models.kept(f"quantizing-{_LAYERS}-layers", _write_source)


def _unquantized_gguf() -> Path:
    def write(path: Path) -> None:
        run_module("frameworks", _LIBRARIES, "gguf", hf_names.converter(), _source(), path, "bf16")

    return models.kept(f"quantizing-{_LAYERS}-layers-bf16.gguf", write)


def _tensorfs(kind: str) -> Writer:
    def write(out: Path) -> float:
        pagecache.warm(_source() / _WEIGHTS)
        target = f"{out}/" if kind == "fp8" else out
        seconds, taken = clock(lambda: memory.run([mount.binary, "convert", _source(), target, "--quantize", kind]))
        results.limit("peak RssAnon", max(taken), _LIMIT_MIB, "MiB")
        return seconds

    return write


def _race(kind: str, baseline: str, theirs: Writer, describe: Callable[[Path], Digests], target: float) -> None:
    """The baseline must write what tensorfs does, as far as `describe` tells."""
    weights = sum(len(span) for span in spans_of(_source() / _WEIGHTS).values()) // 2

    def run(write: Writer) -> Sample:
        with tempfile.TemporaryDirectory(prefix="quantizing-") as scratch:
            out = Path(scratch, "model" if kind == "fp8" else "model.gguf")
            subprocess.check_call(["sync"])  # what others wrote is not to be timed
            seconds = write(out) + clock(lambda: subprocess.check_call(["sync"]))[0]
            return Sample(seconds, weights, describe(out))

    ours = _tensorfs(kind)
    race({baseline: lambda: run(theirs), "tensorfs": lambda: run(ours)}, run(ours).digests, {baseline: target}, _UNIT)


def _gguf_types(file: Path) -> Digests:
    return {tensor.name: int(tensor.tensor_type) for tensor in gguf.GGUFReader(file).tensors}


def _gguf_digests(file: Path) -> Digests:
    return {tensor.name: xxhash.xxh3_64_intdigest(tensor.data.data) for tensor in gguf.GGUFReader(file).tensors}


def _folder_digests(folder: Path) -> Digests:
    data = np.memmap(folder / _WEIGHTS, np.uint8, "r")
    spans = spans_of(folder / _WEIGHTS)
    return {name: xxhash.xxh3_64_intdigest(data[span.start : span.stop].data) for name, span in spans.items()}


def _against_llama_quantize(kind: str) -> None:
    source, threads = _unquantized_gguf(), str(len(os.sched_getaffinity(0)))

    def write(out: Path) -> float:
        pagecache.warm(source)
        return clock(lambda: llama_cpp.run_tool("llama-quantize", source, out, kind, threads))[0]

    _race(kind, "llama-quantize", write, _gguf_types, target=4)


def quantize_q4_k_m() -> None:
    """from safetensors to Q4_K_M, against llama-quantize alone, which is given a bfloat16 GGUF"""
    _against_llama_quantize("q4_k_m")


def quantize_q5_k_m() -> None:
    """the same to Q5_K_M"""
    _against_llama_quantize("q5_k_m")


def quantize_q6_k() -> None:
    """the same to Q6_K"""
    _against_llama_quantize("q6_k")


def quantize_q8_0() -> None:
    """from safetensors to Q8_0, against llama.cpp's converter without its imports"""

    def write(out: Path) -> float:
        pagecache.warm(_source() / _WEIGHTS)
        return float(run_module("frameworks", _LIBRARIES, "gguf", hf_names.converter(), _source(), out, "q8_0"))

    _race("q8_0", "the converter", write, _gguf_digests, target=3)


def quantize_fp8() -> None:
    """from safetensors to block FP8, against transformers' quantiser, without imports and without building the model"""

    def write(out: Path) -> float:
        pagecache.warm(_source() / _WEIGHTS)
        out.mkdir()
        return float(run_module("frameworks", _LIBRARIES, "fp8", _source() / _WEIGHTS, out / _WEIGHTS))

    _race("fp8", "transformers", write, _folder_digests, target=2)


JOBS = (quantize_q4_k_m, quantize_q5_k_m, quantize_q6_k, quantize_q8_0, quantize_fp8)
