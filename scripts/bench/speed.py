"""Rows that compare the speed of reads."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import synthetic
from bench.race import Work, race
from harness import models
from harness.mount import mounted
from oracles import expected


def fromfile_distilgpt2() -> None:
    """the first np.fromfile of each tensor of distilgpt2"""
    _first_fromfile(models.snapshot(models.DISTILGPT2) / "model.safetensors")


def fromfile_llama() -> None:
    """the first np.fromfile of each tensor of a 0.9 GiB model with Llama's proportions"""
    _first_fromfile(synthetic.llama(layers=8))


def _first_fromfile(model: Path) -> None:
    spans = spans_of(model)

    @contextlib.contextmanager
    def native() -> Iterator[Work]:
        yield lambda: {name: np.fromfile(model, np.uint8, len(at), offset=at.start) for name, at in spans.items()}

    @contextlib.contextmanager
    def tensorfs() -> Iterator[Work]:
        with mounted(model) as root:
            yield lambda: {name: np.fromfile(f"{root}/{name}.bin", np.uint8, len(at)) for name, at in spans.items()}

    race({"native": native, "tensorfs": tensorfs}, expected(model), targets={"native": 0.5})


def spans_of(model: Path) -> dict[str, range]:
    """Where each tensor lies in a safetensors file, in file order. The library does not tell."""
    with model.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        base = file.tell()
    header.pop("__metadata__", None)
    offsets = sorted((entry["data_offsets"], name) for name, entry in header.items())
    return {name: range(base + start, base + end) for (start, end), name in offsets}


JOBS = (fromfile_distilgpt2, fromfile_llama)
