# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf>=0.19", "ml_dtypes", "numpy"]
# ///
"""Writes testdata/gguf/ with the gguf package. The answers come from the arrays given to it."""

import importlib.metadata
import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt
from gguf import GGML_QUANT_SIZES, GGUFEndian, GGUFWriter
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from gguf.quants import dequantize

import answers

FOLDER = answers.TESTDATA / "gguf"
ORIGIN = f"gguf {importlib.metadata.version('gguf')}"
RANDOM = np.random.default_rng(0)

PLAIN = {
    Type.F16: "float16",
    Type.F32: "float32",
    Type.F64: "float64",
    Type.BF16: np.dtype(ml_dtypes.bfloat16).name,
    Type.I8: "int8",
    Type.I16: "int16",
    Type.I32: "int32",
    Type.I64: "int64",
}
# The first scales of the types that the package cannot dequantise.
SCALES = {Type.Q8_1: "2f4", Type.Q8_K: "1f4", Type.Q1_0: "1f2"}
VALUES: dict[Kind, list[object]] = {
    Kind.UINT8: [255, 1],
    Kind.INT8: [-128, 1],
    Kind.UINT16: [65534, 1],
    Kind.INT16: [-32768, 1],
    Kind.UINT32: [2**32 - 2, 1],
    Kind.INT32: [-(2**31), 1],
    Kind.UINT64: [2**64 - 2, 1],
    Kind.INT64: [-(2**63), 1],
    Kind.FLOAT32: [0.5, -2.0],
    Kind.FLOAT64: [0.1, 1e300],
    Kind.BOOL: [True, False],
    Kind.STRING: ["größe\n模型", ""],
}


class Tensor(NamedTuple):
    type: Type
    data: npt.NDArray[Any]
    answer: answers.Answer


def block(kind: Type) -> npt.NDArray[np.uint8]:
    """Random bytes whose scales are finite."""
    while True:
        data = RANDOM.integers(0, 256, GGML_QUANT_SIZES[kind][1], np.uint8)
        with np.errstate(all="ignore"):
            values = np.frombuffer(data, SCALES[kind], 1) if kind in SCALES else dequantize(data, kind)
        if np.isfinite(values).all():
            return data


def blocks(name: str, kind: Type, rows: int = 5, columns: int = 2) -> Tensor:
    data = np.stack([block(kind) for _ in range(rows * columns)]).reshape(rows, -1)
    shape = (rows, columns * GGML_QUANT_SIZES[kind][0])
    return Tensor(kind, data, answers.packed(name, kind.name.lower(), shape, data.tobytes()))


def plain(name: str, kind: Type, shape: tuple[int, ...] = (3, 5)) -> Tensor:
    array = RANDOM.uniform(-100, 100, shape).astype(PLAIN[kind])
    return Tensor(kind, array, answers.dense(name, array))


def save(writer: GGUFWriter, source: Path, tensors: Iterable[Tensor], **metadata: object) -> None:
    tensors = list(tensors)
    for tensor in tensors:
        writer.add_tensor(tensor.answer["name"], tensor.data, raw_dtype=tensor.type)
    writer.write_header_to_file(source if source.suffix else source / "model.gguf")
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    metadata["general.architecture"] = "test"
    answers.write(source, ORIGIN, (tensor.answer for tensor in tensors), metadata=metadata)


def every_type(order: GGUFEndian) -> None:
    tensors = [(plain if kind in PLAIN else blocks)(kind.name.lower(), kind) for kind in Type]
    shapes = {"scalar": (), "empty": (2, 0), "rank5": (2, 1, 3, 1, 4)}
    tensors += [plain(name, Type.F32, shape) for name, shape in shapes.items()]
    save(GGUFWriter(None, "test", endianess=order), FOLDER / f"types-{order.name.lower()}.gguf", tensors)


def every_value(order: GGUFEndian) -> None:
    writer = GGUFWriter(None, "test", endianess=order)
    for kind, values in VALUES.items():
        writer.add_key_value(kind.name.lower(), values[0], kind)
        writer.add_key_value(f"{kind.name.lower()}s", values, Kind.ARRAY, kind)
    writer.add_array("nested", [[1, 2], ["a"], [[True]]])
    writer.add_array("unbounded", [math.nan, math.inf, -math.inf])
    source = FOLDER / f"metadata-{order.name.lower()}.gguf"
    save(writer, source, [plain("x", Type.F32)], string=VALUES[Kind.STRING][0])


def mixed() -> list[Tensor]:
    return [plain("a", Type.I8), blocks("b", Type.Q4_0), plain("c", Type.F16), blocks("d", Type.Q6_K, 1, 1)]


def aligned(alignment: int) -> None:
    writer = GGUFWriter(None, "test")
    writer.add_custom_alignment(alignment)
    save(writer, FOLDER / f"alignment-{alignment}.gguf", mixed())


def split(name: str, alignment: int | None = None) -> None:
    (FOLDER / name).mkdir()
    writer = GGUFWriter(None, "test", split_max_tensors=2, small_first_shard=True)
    if alignment:
        writer.add_custom_alignment(alignment)
    save(writer, FOLDER / name, mixed())


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for byte_order in GGUFEndian:
        every_type(byte_order)
        every_value(byte_order)
    aligned(1)
    aligned(512)
    split("split")
    split("split-aligned", 512)
