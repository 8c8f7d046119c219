"""Quantised checkpoints of random codes. numpy packs the codes, and works out their values before they are packed."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn
from numpy.random import Generator
from safetensors.numpy import save_file

from harness import models
from harness.clients import Array

Shape = tuple[int, int]
# The stored tensors, by what follows the module's name, and the float32 values that they stand for.
Weight = tuple[dict[str, Array], Array]

# The matrices in a layer of Llama 3 8B: 416 MiB as bfloat16.
LAYER: Mapping[str, Shape] = {
    "self_attn.q_proj": (4096, 4096),
    "self_attn.k_proj": (1024, 4096),
    "self_attn.v_proj": (1024, 4096),
    "self_attn.o_proj": (4096, 4096),
    "mlp.gate_proj": (14336, 4096),
    "mlp.up_proj": (14336, 4096),
    "mlp.down_proj": (4096, 14336),
}


class Scheme(NamedTuple):
    name: str
    config: Mapping[str, object]
    draw: Callable[[Generator, Shape], Weight]
    shapes: Mapping[str, Shape] = LAYER
    ending: str = ".weight"  # of a dense tensor's name


def checkpoint(scheme: Scheme) -> tuple[Path, Path]:
    """The checkpoint's folder, and a safetensors file of the bfloat16 weights that it stands for."""

    def write(folder: Path) -> None:
        random, dense = np.random.default_rng(0), {}
        stored: dict[str, Array] = {}
        for module, shape in scheme.shapes.items():
            parts, values = scheme.draw(random, shape)
            stored |= {f"model.layers.0.{module}{end}": np.ascontiguousarray(part) for end, part in parts.items()}
            dense[f"model.layers.0.{module}{scheme.ending}"] = values.astype(bfloat16, order="C")
        (folder / "codes").mkdir(parents=True, exist_ok=True)
        (folder / "codes/config.json").write_text(json.dumps({"dtype": "bfloat16", **scheme.config}))
        save_file(stored, folder / "codes/model.safetensors")
        save_file(dense, folder / "dense.safetensors")

    folder = models.kept(f"quantised-{scheme.name}", write)
    return folder / "codes", folder / "dense.safetensors"


def _nibbles(random: Generator, shape: Shape) -> Array:
    return random.integers(16, size=shape, dtype=np.uint8)


def _scales(random: Generator, shape: Shape, columns: int, dtype: type) -> Array:
    return random.uniform(1e-3, 1e-2, (shape[0], shape[1] // columns)).astype(dtype)


def _pack(nibbles: Array, dtype: type = np.uint8) -> Array:
    """Along each row, the low nibble first."""
    return np.ascontiguousarray(nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(dtype)


def _spread(grid: Array, shape: Shape) -> Array:
    """A float32 for each element, from one for each tile."""
    return grid.astype(np.float32).repeat(shape[0] // grid.shape[0], 0).repeat(shape[1] // grid.shape[1], 1)


def _fp8(random: Generator, shape: Shape) -> Weight:
    codes = (random.standard_normal(shape, np.float32) * 50).clip(-448, 448).astype(float8_e4m3fn)
    scales = _scales(random, (shape[0] // 128, shape[1]), 128, np.float32)
    return {".weight": codes, ".weight_scale_inv": scales}, codes.astype(np.float32) * _spread(scales, shape)


def _int8(random: Generator, shape: Shape) -> Weight:
    codes, scales = random.integers(-127, 128, shape, np.int8), _scales(random, shape, shape[1], bfloat16)
    return {".weight": codes, ".weight_scale": scales}, codes * scales.astype(np.float32)


def _gptq(random: Generator, shape: Shape, shuffle: bool = False) -> Weight:
    codes, scales = _nibbles(random, shape), _scales(random, shape, 128, np.float16)
    zeros = random.integers(1, 16, scales.shape, np.uint8)
    groups = (random.permutation(shape[1]) if shuffle else np.arange(shape[1])).astype(np.int32) // 128
    parts = {
        ".qweight": _pack(codes, np.int32).T,
        ".qzeros": _pack(zeros.T - 1, np.int32),
        ".scales": scales.T,
        ".g_idx": groups,
    }
    return parts, (codes - zeros.astype(np.float32).take(groups, 1)) * scales.astype(np.float32).take(groups, 1)


def _awq(random: Generator, shape: Shape) -> Weight:
    def pack(nibbles: Array) -> Array:
        reordered = nibbles.reshape(-1, 8, nibbles.shape[1])[:, [0, 2, 4, 6, 1, 3, 5, 7]]
        return _pack(reordered.reshape(nibbles.shape).T, np.int32)

    codes, scales = _nibbles(random, shape), _scales(random, shape, 128, np.float16)
    zeros = random.integers(16, size=scales.shape, dtype=np.uint8)
    parts = {".qweight": pack(codes), ".qzeros": pack(zeros), ".scales": scales.T}
    return parts, (codes - _spread(zeros, shape)) * _spread(scales, shape)


# QLoRA's quantiles of the normal distribution. bitsandbytes has them built in, whatever the checkpoint holds.
_NF4 = np.array(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    np.float32,
)


def _nf4(random: Generator, shape: Shape) -> Weight:
    """With scales that are quantised too, as most such checkpoints have them."""
    codes, blocks, offset = _nibbles(random, shape), shape[0] * shape[1] // 64, 0.0625
    absmax, table = random.integers(256, size=blocks, dtype=np.uint8), np.linspace(-1, 1, 256, dtype=np.float32)
    nested = random.uniform(0.01, 0.05, blocks // 256).astype(np.float32)
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": shape}
    state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": offset}
    parts = {
        ".weight": (codes[:, ::2] << 4 | codes[:, 1::2]).reshape(-1, 1),
        ".weight.absmax": absmax,
        ".weight.quant_map": _NF4,
        ".weight.nested_absmax": nested,
        ".weight.nested_quant_map": table,
        ".weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), np.uint8),
    }
    scales = table[absmax] * nested.repeat(256) + np.float32(offset)
    return parts, _NF4[codes] * _spread(scales.reshape(shape[0], -1), shape)


def _int4(random: Generator, shape: Shape) -> Weight:
    codes, scales = _nibbles(random, shape), _scales(random, shape, 128, bfloat16)
    parts = {".weight_packed": _pack(codes, np.int32), ".weight_scale": scales, ".weight_shape": np.array(shape)}
    return parts, (codes - np.float32(8)) * _spread(scales, shape)


def _mxfp4(random: Generator, shape: Shape, experts: int = 8) -> Weight:
    rows, columns = shape = (experts * shape[0], shape[1])
    codes, exponents = _nibbles(random, shape), random.integers(118, 124, (rows, columns // 32), np.uint8)
    parts = {
        "_blocks": _pack(codes).reshape(experts, -1, columns // 32, 16),
        "_scales": exponents.reshape(experts, -1, columns // 32),
    }
    values = codes.view(float4_e2m1fn).astype(np.float32) * _spread(2.0 ** (exponents - 127.0), shape)
    return parts, values.reshape(experts, -1, columns).swapaxes(1, 2)


def _nvfp4(random: Generator, shape: Shape) -> Weight:
    codes, overall = _nibbles(random, shape), np.array([9000], np.float32)
    scales = random.uniform(16, 448, (shape[0], shape[1] // 16)).astype(float8_e4m3fn)
    parts = {".weight_packed": _pack(codes), ".weight_scale": scales, ".weight_global_scale": overall}
    return parts, codes.view(float4_e2m1fn).astype(np.float32) * _spread(scales.astype(np.float32) / overall, shape)


def _mlx(random: Generator, shape: Shape) -> Weight:
    codes, scales = _nibbles(random, shape), _scales(random, shape, 64, bfloat16)
    biases = -_scales(random, shape, 64, bfloat16)
    parts = {".weight": _pack(codes, np.uint32), ".scales": scales, ".biases": biases}
    return parts, codes * _spread(scales, shape) + _spread(biases, shape)


def _declare(method: str, **settings: object) -> dict[str, object]:
    return {"quantization_config": {"quant_method": method, **settings}}


def _compressed(stored: str, **weights: object) -> dict[str, object]:
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "symmetric": True, **weights}}
    return _declare("compressed-tensors", format=stored, config_groups={"group_0": group})


FP8 = Scheme("fp8", _declare("fp8", weight_block_size=[128, 128]), _fp8)
AWQ = Scheme("awq", _declare("awq", bits=4, group_size=128, version="gemm", zero_point=True), _awq)
NF4 = Scheme(
    "nf4", _declare("bitsandbytes", load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True), _nf4
)
INT4 = Scheme("int4", _compressed("pack-quantized", type="int", strategy="group", group_size=128), _int4)
ALL = (
    FP8,
    Scheme("int8", _compressed("int-quantized", type="int", strategy="channel", num_bits=8), _int8),
    Scheme("gptq", _declare("gptq", bits=4, group_size=128, sym=False, desc_act=False), _gptq),
    Scheme(
        "gptq_desc_act",
        _declare("gptq", bits=4, group_size=128, sym=False, desc_act=True),
        lambda random, shape: _gptq(random, shape, shuffle=True),
    ),
    AWQ,
    NF4,
    INT4,
    # Eight experts of gpt-oss: 380 MiB as bfloat16.
    Scheme(
        "mxfp4",
        _declare("mxfp4"),
        _mxfp4,
        {"mlp.experts.gate_up_proj": (5760, 2880), "mlp.experts.down_proj": (2880, 2880)},
        ending="",
    ),
    Scheme("nvfp4", _compressed("nvfp4-pack-quantized", type="float", strategy="tensor_group", group_size=16), _nvfp4),
    Scheme("mlx", {"quantization": {"bits": 4, "group_size": 64}}, _mlx),
)
