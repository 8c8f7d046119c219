"""Models of random bfloat16 weights, each with an expect file beside it."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import answers
from harness import WORK, models
from harness.clients import Array

Shapes = Mapping[str, tuple[int, ...]]

# A layer of Llama 3.2 1B: 116 MiB, in matrices of 2 to 32 MiB and norms of 4 KiB.
_LAYER: Shapes = {
    "input_layernorm": (2048,),
    "self_attn.q_proj": (2048, 2048),
    "self_attn.k_proj": (512, 2048),
    "self_attn.v_proj": (512, 2048),
    "self_attn.o_proj": (2048, 2048),
    "post_attention_layernorm": (2048,),
    "mlp.gate_proj": (8192, 2048),
    "mlp.up_proj": (8192, 2048),
    "mlp.down_proj": (2048, 8192),
}
_CHUNK = 1 << 20  # values drawn at a time


def llama(layers: int) -> Path:
    """A safetensors file with Llama's proportions."""
    shapes = {f"model.layers.{n}.{name}.weight": shape for n in range(layers) for name, shape in _LAYER.items()}
    return _model(f"llama-{layers}-layers.safetensors", shapes, save_file)


def zstd_part(gibibytes: int) -> Path:
    """A .zt 1.x file whose only tensor is one zstd frame."""

    def save(tensors: dict[str, Array], path: Path) -> None:
        plain = path.with_suffix(".plain")
        try:
            save_file(tensors, plain)
            models.write_zt1(plain, path, "zstd")
        finally:
            plain.unlink(missing_ok=True)

    return _model(f"zstd-{gibibytes}-gib.zt", {"weight": (gibibytes << 15, 1 << 14)}, save)


def _model(name: str, shapes: Shapes, save: Callable[[dict[str, Array], Path], None]) -> Path:
    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        tensors = {key: _weights(random, shape) for key, shape in shapes.items()}
        answers.write(WORK / name, "numpy", (answers.dense(key, array) for key, array in tensors.items()))
        save(tensors, path)

    return models.kept(name, write)


def _weights(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Normally distributed, so that they compress about as badly as trained weights."""
    values = np.empty(math.prod(shape), ml_dtypes.bfloat16)
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK]
        chunk[:] = random.standard_normal(chunk.size, np.float32) * 0.02
    return values.reshape(shape)
