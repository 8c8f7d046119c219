"""Says what a model holds, without asking tensorfs.

Each format has a row in ORACLES and a module here. The module loads a model with the format's own library,
in a process of its own because some libraries exclude each other, and prints answers as an expect file holds them.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from answers import Answer
from harness import CheckError
from harness.environment import run_module
from harness.mount import read_json


class Oracle(NamedTuple):
    module: str
    environment: str  # a file in requirements/
    reads: Callable[[Path], bool]


def _has(path: Path, offset: int, *magics: bytes) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return file.read(64).startswith(magics, offset)


def _is_safetensors(path: Path) -> bool:
    return path.name.endswith(".safetensors.index.json") or any(path.glob("*.safetensors")) or _has(path, 8, b"{")


def _is_hdf5(path: Path) -> bool:
    return path.suffix in (".keras", ".h5", ".hdf5") or _has(path, 0, b"\x89HDF")  # a user block hides the magic


def _is_torch(path: Path) -> bool:
    sharded = path.name.endswith(".bin.index.json") or (path / "pytorch_model.bin.index.json").exists()
    return sharded or _has(path, 0, b"PK", b"\x80")


ORACLES = (
    Oracle("oracles.zt1", "ztensor1", lambda path: _has(path, 0, b"ZTEN0001", b"ZTEN1000")),
    Oracle("oracles.zt2", "dev", lambda path: _has(path, 0, b"\x89ZT2")),
    Oracle("oracles.safetensors", "test", _is_safetensors),
    Oracle("oracles.onnx", "dev", lambda path: path.suffix == ".onnx"),
    Oracle("oracles.gguf", "dev", lambda path: _has(path, 0, b"GGUF")),
    Oracle("oracles.numpy", "test", lambda path: path.suffix in (".npy", ".npz")),
    Oracle("oracles.hdf5", "dev", _is_hdf5),
    Oracle("oracles.torch", "frameworks", _is_torch),
)


def from_library(model: Path) -> Answer:
    """What the format's own library loads."""
    for oracle in ORACLES:
        if oracle.reads(model):
            case: Answer = json.loads(run_module(oracle.environment, oracle.module, model))
            return case
    raise CheckError(f"{model} has no expect file beside it, and no reader in scripts/oracles knows its format")


def expected(model: Path) -> Answer:
    """The expect file beside `model` that names it as its source, or else what its library loads."""
    model = model.absolute()
    for file in sorted(model.parent.glob("*.expect.json")):
        case: Answer = read_json(file)
        if file.parent / case["source"] == model:
            return case
    return from_library(model)
