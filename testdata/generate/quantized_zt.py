# /// script
# requires-python = ">=3.11"
# dependencies = ["cbor2", "gguf", "ml_dtypes", "numpy", "xxhash", "ztensor==2.1.2"]
# ///
"""Writes testdata/quantized/grouped.zt. ztensor does not dequantise, so numpy computes the float32 answers."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import answers
import zt2
from zt2 import RANDOM, Array

EXPONENT = "float8_e8m0fnu"
SHAPE = (4, 64)


class Quantized(NamedTuple):
    layout: str
    attributes: Mapping[str, object]
    parts: dict[str, Array]
    values: Array


def pack(codes: Array, bits: int, word: str, order: str = "lsb_first") -> Array:
    shifts = np.arange(0, 8 * np.dtype(word).itemsize, bits, dtype=np.uint64)
    fields = codes.astype(np.uint8).astype(np.uint64).reshape(-1, len(shifts))
    words: Array = (fields << (shifts if order == "lsb_first" else shifts[::-1])).sum(axis=1)
    return words.astype(word)


def mx(element: str) -> Quantized:
    """Every pattern that is a number, under scales whose products range from underflow to overflow."""
    patterns = (np.arange(256) % (16 if element == "float4_e2m1fn" else 256)).astype(np.uint8).view(element)
    row = np.where(np.isnan(patterns.astype(np.float32)), patterns[0], patterns)
    data = np.tile(row, (6, 1))
    exponents = np.array([0, 1, 9, 120, 127, 247])[:, None] + np.arange(8)
    exact = data.astype(np.float64) * np.exp2(exponents - 127.0).repeat(32, axis=1) / (64 if element == "int8" else 1)
    parts = {"data": data, "scales": exponents.astype(np.uint8).view(EXPONENT)}
    return Quantized("mx", {"block_size": 32, "scale_form": "e8m0_exponent"}, parts, exact)


def quant_group(
    bits: int, word: str, order: str, scale: str, zero: str | int, groups: tuple[int, int], axis: int, size: int
) -> Quantized:
    """`groups` is the shape of the scales. `zero` is the implied value, "none", "same_as_data" or a dtype."""
    low = -128 if (word, bits) == ("int8", 8) else 0
    codes, zeros = RANDOM.integers(low, low + 2**bits, SHAPE), RANDOM.integers(low, low + 2**bits, groups)
    scales = RANDOM.uniform(0.02, 4, groups).astype(scale)
    parts = {"data": pack(codes, bits, word, order), "scales": scales}
    zero_point: dict[str, object]
    if isinstance(zero, int):
        zero_point, zeros = {"form": "implied", "value": zero}, np.full(groups, zero)
    elif zero == "none":
        zero_point, zeros = {"form": "none"}, np.zeros_like(zeros)
    elif zero == "same_as_data":
        zero_point, parts["zeros"] = {"form": "tensor", "packing": zero}, pack(zeros, bits, word, order)
    else:
        zeros = (zeros + RANDOM.random(groups)).astype(zero)
        zero_point, parts["zeros"] = {"form": "tensor", "packing": "plain"}, zeros

    def spread(array: Array) -> Array:
        return array.astype(np.float32).repeat(SHAPE[0] // groups[0], 0).repeat(SHAPE[1] // groups[1], 1)

    width = 8 * np.dtype(word).itemsize
    forms = {EXPONENT: "e8m0_exponent", "float16": "f16_factors", "bfloat16": "f16_factors"}
    attributes = {
        "bits": bits,
        "axis": axis,
        "group_size": size,
        "packing": {"word": f"u{width}", "order": order, "per_word": width // bits},
        "scale_form": forms.get(scale, "f32_factors"),
        "zero_point": zero_point,
    }
    return Quantized("quant_group", attributes, parts, (codes.astype(np.float32) - spread(zeros)) * spread(scales))


def tensors() -> Iterator[tuple[str, Quantized]]:
    for element in ("float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "int8"):
        yield f"mx_{element}", mx(element)
    yield "packed_zeros", quant_group(4, "int32", "lsb_first", "float16", "same_as_data", (4, 4), 1, 16)
    yield "msb_first", quant_group(4, "uint32", "msb_first", "bfloat16", "same_as_data", (4, 2), 1, 32)
    yield "float_zeros", quant_group(2, "uint64", "msb_first", "float64", "float32", (4, 8), 1, 8)
    yield "implied", quant_group(8, "uint16", "msb_first", EXPONENT, 128, (4, 1), 1, 64)
    yield "negative", quant_group(2, "uint8", "lsb_first", "float8_e4m3fn", -1, (4, 32), 1, 2)
    yield "whole_columns", quant_group(4, "uint8", "msb_first", "float32", "uint8", (1, 64), 0, 4)
    yield "by_channel", quant_group(8, "int8", "lsb_first", "float32", "none", (4, 1), 0, 0)
    yield "by_lane", quant_group(8, "int8", "lsb_first", "float32", "same_as_data", (1, 64), 0, 0)
    yield "by_element", quant_group(4, "uint16", "lsb_first", "float16", 8, SHAPE, 1, 0)


def add(file: Any, name: str, tensor: Quantized) -> answers.Answer:
    stored, known = {}, {}
    for key, array in tensor.parts.items():
        if array.dtype.name == "float4_e2m1fn":
            packed = pack(array.view(np.uint8), 4, "uint8")
            stored[key] = {**zt2.part(packed), "logical": "f4_e2m1"}
            known[key] = answers.stored(array.dtype.name, packed.tobytes())
        else:
            stored[key], known[key] = zt2.part(array), answers.part(array)
    file.add_object(name, tensor.values.shape, stored, f"zt.{tensor.layout}/1", tensor.attributes)
    with np.errstate(over="ignore"):
        digest = hashlib.sha256(tensor.values.astype("<f4").tobytes()).hexdigest()
    return {**answers.with_parts(name, tensor.layout, tensor.values.shape, known), "f32_sha256": digest}


if __name__ == "__main__":
    path = answers.TESTDATA / "quantized" / "grouped.zt"
    path.parent.mkdir(exist_ok=True)
    with zt2.writer(path) as opened:
        written = [add(opened, name, tensor) for name, tensor in tensors()]
    zt2.finish(path, written, f"{zt2.ORIGIN}, with values from numpy")
