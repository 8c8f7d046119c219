"""The quantisers on real weights, against llama-quantize."""

import tempfile
from pathlib import Path

import gguf
import numpy as np

from harness import CheckError, models, same
from harness.clients import Array
from harness.mount import tensorfs
from real_models import hf_names, llama_cpp

_MAX_RATIO = 1.005


def _error(tensor: gguf.ReaderTensor, original: Array) -> float:
    difference = gguf.dequantize(tensor.data, tensor.tensor_type) - original
    return float(np.sqrt(np.square(difference).sum(dtype=np.float64)))


def _compare(floats: Path, kind: str) -> None:
    """The classic types must be equal bit for bit, and the K types must have no more error."""
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours.gguf"), Path(scratch, "theirs.gguf")
        tensorfs("convert", floats, ours, "--quantize", kind)
        llama_cpp.run_tool("llama-quantize", floats, theirs, kind)
        originals, got, want = ({t.name: t for t in gguf.GGUFReader(file).tensors} for file in (floats, ours, theirs))
        ratios: dict[str, list[float]] = {}
        same("names", sorted(got), sorted(want))
        for name, tensor in want.items():
            same(f"the type of {name}", got[name].tensor_type, tensor.tensor_type)
            if tensor.tensor_type.name.endswith("_K"):
                ratio = _error(got[name], originals[name].data) / _error(tensor, originals[name].data)
                if not ratio <= _MAX_RATIO:
                    raise CheckError(f"{name} in {kind} has {ratio:.4f} times the error of llama-quantize")
                ratios.setdefault(tensor.tensor_type.name, []).append(ratio)
            else:
                same(f"{name} in {kind} is equal", np.array_equal(got[name].data, tensor.data), True)
    for name, values in sorted(ratios.items()):
        print(f"  {kind}: {len(values)} tensors of {name} have {min(values):.3f} to {max(values):.3f} of its error")


def _compare_all(floats: Path) -> None:
    for kind in "q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k":
        _compare(floats, kind)


def quantize_distilgpt2() -> None:
    """--quantize on distilgpt2, whose rows fill the K types' blocks, against llama-quantize"""
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch, "floats.gguf")
        llama_cpp.write_floats(models.snapshot(models.DISTILGPT2), floats)
        _compare_all(floats)


def quantize_smollm2() -> None:
    """the same on SmolLM2, where most tensors fall back to the classic types"""
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch, "floats.gguf")
        tensorfs("convert", models.snapshot(hf_names.SMOLLM2), floats, "--dtype", "float32")
        _compare_all(floats)


JOBS = (quantize_distilgpt2, quantize_smollm2)
