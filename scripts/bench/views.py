"""Rows that measure the views: the speed of widening and dequantising, and the server's memory."""

import hashlib
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from gguf.quants import dequantize
from safetensors.numpy import save_file

from bench import memory, pagecache, synthetic
from bench.contenders import read_once, through
from bench.race import race
from bench.subjects import LLAMA, spans_of
from bench.timing import Sample, Work, digests, timed
from harness import models, same
from harness.clients import Array
from harness.mount import mounted
from oracles import expected

_MEMORY_LIMIT_MIB = 128
_CHUNK = 1 << 22  # values compared at a time


def float32_bfloat16() -> None:
    """the first read of the bfloat16 Llama-like model as float32, against the same stored, and astype with ml_dtypes"""
    model = LLAMA.file
    spans = spans_of(model)

    def widen() -> dict[str, Array]:
        return {
            name: np.fromfile(model, ml_dtypes.bfloat16, len(at) // 2, offset=at.start).astype(np.float32)
            for name, at in spans.items()
        }

    _race_float32(model, "astype", widen)


def float32_q4_k() -> None:
    """the first read of Q4_K as float32, against the same stored, and gguf.quants.dequantize on data in memory"""
    _race_dequantize(gguf.GGMLQuantizationType.Q4_K)


def float32_q8_0() -> None:
    """the same for Q8_0"""
    _race_dequantize(gguf.GGMLQuantizationType.Q8_0)


def _race_dequantize(kind: gguf.GGMLQuantizationType) -> None:
    model = synthetic.quantized(kind)
    blocks = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(model).tensors}
    _race_float32(model, "gguf", lambda: {name: dequantize(data, kind) for name, data in blocks.items()})


def _race_float32(model: Path, rival: str, work: Work) -> None:
    """Races the float32 view against a mount that stores those values, and against `work`, which gives them."""
    sizes = {name: array.size for name, array in work().items()}

    def tensorfs() -> Sample:
        pagecache.warm(model)
        with mounted(model) as root:
            view = root / ".tensorfs/float32"
            return timed(lambda: {name: np.fromfile(view / f"{name}.bin", "<f4", n) for name, n in sizes.items()})

    def baseline() -> Sample:
        pagecache.warm(model)
        return timed(work)

    dense = models.kept(f"{model.stem}-float32.safetensors", lambda path: save_file(dict(work()), path))
    stored = through(mounted, dense, {name: range(4 * n) for name, n in sizes.items()}, read_once)
    race({rival: baseline, "stored": stored, "tensorfs": tensorfs}, digests(work()), {"stored": 0.9, rival: None})


def memory_float32() -> None:
    """peak RssAnon while a 2 GiB bfloat16 tensor is read as float32"""
    model = synthetic.raw_part(gibibytes=2)
    ((name, at),) = spans_of(model).items()
    source = np.memmap(model, ml_dtypes.bfloat16, "r", at.start, len(at) // 2)

    def read() -> int:
        with (root / f".tensorfs/float32/{name}.bin").open("rb") as file:
            for start in range(0, source.size, _CHUNK):
                got, want = np.frombuffer(file.read(4 * _CHUNK), "<u4"), source[start : start + _CHUNK].astype("<f4")
                same(f"values from {start} are right", np.array_equal(got, want.view("<u4")), True)
            return file.tell()

    with mounted(model) as root:
        memory.watch_reading(root, read, _MEMORY_LIMIT_MIB)


def memory_safetensors() -> None:
    """peak RssAnon while the safetensors view of a 2 GiB zstd part is read"""
    model = synthetic.zstd_part(gibibytes=2)
    (want,) = expected(model)["tensors"]

    def read() -> int:
        view = root / ".tensorfs/safetensors/model.safetensors"
        with view.open("rb") as file:
            file.seek(spans_of(view)[want["name"]].start)
            same(repr(want["name"]), hashlib.file_digest(file, "sha256").hexdigest(), want["sha256"])
            return file.tell()

    with mounted(model) as root:
        memory.watch_reading(root, read, _MEMORY_LIMIT_MIB)


JOBS = (float32_bfloat16, float32_q4_k, float32_q8_0, memory_float32, memory_safetensors)
