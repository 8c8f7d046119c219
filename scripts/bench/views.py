"""Rows that read GGUF's blocks through the float32 view."""

from pathlib import Path

import gguf
import numpy as np
from gguf.quants import dequantize
from safetensors.numpy import save_file

from bench import pagecache, synthetic
from bench.contenders import read_once, through
from bench.race import race
from bench.timing import Sample, Work, digests, timed
from harness import models
from harness.mount import mounted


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


JOBS = (float32_q4_k, float32_q8_0)
