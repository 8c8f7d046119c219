"""`stats` and `diff` on distilgpt2, compared with numpy in float64."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
from safetensors.numpy import load_file, save_file

from harness import TENSORFS, figures, models, same
from harness.clients import Array
from real_models.llama_cpp import quantized, write_floats


def stats_safetensors() -> None:
    """stats of distilgpt2"""
    _check_stats(_original(), load_file(_original()))


def stats_quantized() -> None:
    """stats of its Q4_K_M GGUF"""
    _check_stats(quantized(), _dequantized(quantized()))


def diff_bfloat16() -> None:
    """diff of distilgpt2 and a bfloat16 copy"""
    before = load_file(_original())
    after = {name: array.astype(ml_dtypes.bfloat16) for name, array in before.items()}
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "bfloat16.safetensors")
        save_file(after, copy)
        _check_diff(_original(), copy, before, after)


def diff_quantized() -> None:
    """diff of distilgpt2 as a float32 GGUF and as Q4_K_M"""
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch, "floats.gguf")
        write_floats(_original().parent, floats)
        _check_diff(floats, quantized(), _dequantized(floats), _dequantized(quantized()))


def _original() -> Path:
    return models.snapshot(models.DISTILGPT2) / "model.safetensors"


def _dequantized(model: Path) -> dict[str, Array]:
    return {each.name: gguf.quants.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(model).tensors}


def _ask(status: int, *arguments: str | Path) -> Any:
    done = subprocess.run([TENSORFS, *arguments, "--json"], stdout=subprocess.PIPE, timeout=120, check=False)
    same("exit status", done.returncode, status)
    return json.loads(done.stdout)


def _check_stats(model: Path, arrays: dict[str, Array]) -> None:
    figures.check(_ask(0, "stats", model)["tensors"], {name: figures.stats(array) for name, array in arrays.items()})


def _check_diff(a: Path, b: Path, before: dict[str, Array], after: dict[str, Array]) -> None:
    report = _ask(1, "diff", a, b)
    figures.check(report["changed"], {name: figures.changes(array, after[name]) for name, array in before.items()})
    same("equal", report["equal"], False)
    same("added, removed or reshaped", report["added"] + report["removed"] + report["reshaped"], [])
    same("retyped", sorted(report["retyped"]), sorted(name for name, _ in _dtypes(a).items() - _dtypes(b).items()))


def _dtypes(model: Path) -> dict[str, str]:
    if model.suffix == ".gguf":
        return {each.name: each.tensor_type.name for each in gguf.GGUFReader(model).tensors}
    return {name: array.dtype.name for name, array in load_file(model).items()}


JOBS = (stats_safetensors, stats_quantized, diff_bfloat16, diff_quantized)
