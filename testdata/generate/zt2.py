# /// script
# requires-python = ">=3.11"
# dependencies = ["cbor2", "gguf", "ml_dtypes", "numpy", "xxhash", "ztensor==2.1.2"]
# ///
"""Writes testdata/zt2/ with ztensor. The answers come from the arrays given to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import numpy.typing as npt
import ztensor

import answers
import zt2_manifest

FOLDER = answers.TESTDATA / "zt2"
ORIGIN = "ztensor 2.1.2"
SEEKABLE = "zt.zstd-seekable/1"
RANDOM = np.random.default_rng(0)

Array = npt.NDArray[Any]
Arrays = Mapping[str, Array]

TYPES: dict[str, tuple[str, str | None]] = {
    **{f"{kind}{bits}": (f"{kind[0]}{bits}", None) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (f"f{bits}", None) for bits in (16, 32, 64)},
    **{f"float8_{form}": ("u8", f"f8_{form}") for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "float8_e8m0fnu": ("u8", "f8_e8m0"),
    "bfloat16": ("bf16", None),
    "bool": ("u8", "bool"),
    "complex64": ("f32", "complex64"),
    "complex128": ("f64", "complex128"),
}


def writer(path: Path, append: bool = False) -> Any:
    """Packs blobs as tightly as the format allows, which the canonical form does not."""
    return ztensor.Writer(str(path), canonical=False, align=4096, append=append)


def part(array: Array, encoding: str | None = None) -> dict[str, object]:
    dtype, logical = TYPES[array.dtype.name]
    described = {"data": array.tobytes(), "dtype": dtype, "logical": logical, "encoding": encoding}
    return {key: value for key, value in described.items() if value is not None}


def add(file: Any, arrays: Arrays, encoding: str | None = None) -> list[answers.Answer]:
    for name, array in sorted(arrays.items()):
        file.add_object(name, array.shape, {"data": part(array, encoding)})
    return [answers.dense(name, array) for name, array in arrays.items()]


def noise(*shape: int) -> Array:
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def finish(path: Path, tensors: list[answers.Answer], origin: str = ORIGIN, **more: object) -> None:
    ztensor.verify(str(path), deep=True)
    answers.write(path, origin, tensors, **more)


def write_raw() -> None:
    path = FOLDER / "v2-raw.zt"
    arrays = {name: np.array([[1, 2, 4], [8, 32, 64]]).astype(name) for name in TYPES}
    arrays |= {"scalar": noise(), "empty": noise(2, 0), "bool": np.array([True, False, True])}
    with writer(path) as file:
        file.set_attributes({"name": "raw", "nested": {"list": [1, -2, 0.1, 1.5, True, None]}})
        tensors = add(file, arrays)
        file.add("float4", b"\x21\x43\x05", [5], "u8", "f4_e2m1")
        file.add("unknown", b"abc", [7], "u8", "x.trits/1")
    tensors += [
        answers.packed("float4", "float4_e2m1fn", [5], b"\x21\x43\x05"),
        answers.packed("unknown", "x.trits/1", [7], b"abc"),
    ]
    finish(path, tensors, metadata={"name": "raw"})


def write_tied() -> None:
    path, embedding = FOLDER / "v2-tied.zt", noise(4, 8)
    with ztensor.Writer(str(path)) as file:
        tensors = add(file, {"embed.weight": embedding, "head.weight": embedding})
    finish(path, tensors)


def write_compressed() -> None:
    """The long tensor takes three frames."""
    path = FOLDER / "v2-zstd.zt"
    arrays = {"long": np.arange(600_000, dtype=np.int32) % 251, "short": noise(3, 5), "empty": noise(0)}
    with writer(path) as file:
        tensors = add(file, arrays, SEEKABLE)
    finish(path, tensors)

    blobs, manifest = zt2_manifest.split(path)
    parts = {name: tensor["parts"]["data"] for name, tensor in manifest["objects"].items()}
    for name, entry in parts.items():
        entry["digest"] = zt2_manifest.sha256(arrays[name].tobytes())
    zt2_manifest.join(FOLDER / "v2-zstd-sha256.zt", blobs, manifest)
    finish(FOLDER / "v2-zstd-sha256.zt", tensors, f"{ORIGIN}, with the digests replaced")
    for entry in parts.values():
        del entry["digest"]
    zt2_manifest.join(FOLDER / "v2-zstd-no-digests.zt", blobs, manifest)
    finish(FOLDER / "v2-zstd-no-digests.zt", tensors, f"{ORIGIN}, with the digests removed")


def write_appended() -> None:
    path = FOLDER / "v2-appended.zt"
    with writer(path) as file:
        tensors = add(file, {"first": noise(5)})
    with writer(path, append=True) as file:
        tensors += add(file, {"second": noise(7)})
    finish(path, tensors)


def write_sharded() -> None:
    root = FOLDER / "v2-sharded.zt"
    shards = {name: zt2_manifest.shard_path(root, name) for name in ("raw", "zstd")}
    tensors = []
    for name, path in {"root": root, **shards}.items():
        with writer(path) as file:
            tensors += add(file, {f"{name}.weight": noise(4, 4)}, SEEKABLE if name == "zstd" else None)
    zt2_manifest.add_shards(root, shards)
    finish(root, tensors, f"{ORIGIN}, with the root's table of shards added")


def write_layouts() -> None:
    path = FOLDER / "v2-layouts.zt"
    csr = {"values": noise(3), "indices": np.array([0, 2, 1], np.uint32), "indptr": np.array([0, 2, 2, 3], np.uint32)}
    coo = {"values": noise(3), "coords": np.array([[2, 0, 0], [1, 3, 0]], np.uint64)}
    mx = {"data": noise(2, 64).astype("float8_e4m3fn"), "scales": np.full((2, 2), 4, ml_dtypes.float8_e8m0fnu)}
    grouped: Arrays = {
        "data": np.arange(16, dtype=np.uint32) * 0x01234567,
        "scales": noise(4).astype(np.float16),
        "zeros": np.array([8, 7, 8, 9], np.uint8),
    }
    grouping = {
        "bits": 4,
        "axis": 1,
        "group_size": 32,
        "packing": {"word": "u32", "order": "lsb_first", "per_word": 8},
        "scale_form": "f16_factors",
        "zero_point": {"form": "tensor", "packing": "plain"},
    }
    objects: list[tuple[str, tuple[int, ...], Arrays, Mapping[str, object] | None]] = [
        ("sparse_csr", (3, 4), csr, None),
        ("sparse_coo", (3, 4), coo, None),
        ("mx", (2, 64), mx, {"block_size": 32, "scale_form": "e8m0_exponent"}),
        ("quant_group", (2, 64), grouped, grouping),
        ("future", (2, 2), {"lengths": np.array([1, 2], np.uint16), "items": noise(3)}, {"note": "ragged"}),
    ]
    blocks = gguf.quantize(noise(2, 64), gguf.GGMLQuantizationType.Q8_0)
    tensors = [answers.packed("q8_0", "q8_0", (2, 64), blocks.tobytes())]
    with writer(path) as file:
        file.add_object(
            "q8_0", (2, 64), {"data": part(blocks)}, "gguf.q8_0/1", {"elems_per_block": 32, "block_bytes": 34}
        )
        for name, shape, arrays, attributes in objects:
            parts = {key: part(array, SEEKABLE if key == "coords" else None) for key, array in arrays.items()}
            file.add_object(name, shape, parts, f"zt.{name}/1", attributes)
            tensors.append(answers.with_parts(name, name, shape, {k: answers.part(a) for k, a in arrays.items()}))
    finish(path, tensors)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for write in (write_raw, write_tied, write_compressed, write_appended, write_sharded, write_layouts):
        write()
