"""distilgpt2 as ztensor 2.x writes it, compared with what that package reads back."""

import functools
from pathlib import Path

import ztensor

from harness import models, same
from harness.clients import check_tree
from harness.mount import index, mounted
from oracles import from_library

SHARDS = ("00001", "00002", "00003")


@functools.cache
def _original() -> Path:
    return models.snapshot(models.DISTILGPT2) / "model.safetensors"


def _name(form: str) -> str:
    return f"distilgpt2-{_original().parent.name[:12]}-v2-{form}.zt"


def _write(target: Path, share: slice = slice(None), encoding: str | None = None) -> None:
    with ztensor.open(str(_original())) as source, ztensor.Writer(str(target), canonical=False) as writer:
        for tensor in source.values()[share]:
            writer.add(tensor.name, tensor.tobytes(), tensor.shape, tensor.dtype, tensor.logical, encoding)


def _write_sharded(root: Path) -> None:
    import zt2_manifest  # only this check needs its packages

    shards = {name: zt2_manifest.shard_path(root, name) for name in SHARDS}
    for number, path in enumerate(shards.values()):
        _write(path, slice(number, None, len(SHARDS)))
    _write(root, slice(0))
    zt2_manifest.add_shards(root, shards)


def _check(model: Path, files: int, compressed: bool) -> None:
    with mounted(model) as root:
        storage = [entry["storage"] for entry in index(root).values()]
        same("files", len({entry["file"] for entry in storage}), files)
        same("compressed", {entry.get("encoding", "raw") != "raw" for entry in storage}, {compressed})
        check_tree(root, from_library(model))


def zt2_raw() -> None:
    """distilgpt2 as ztensor 2.x converts it"""
    _check(models.kept(_name("raw"), lambda path: ztensor.convert(str(_original()), str(path))), 1, False)


def zt2_zstd() -> None:
    """distilgpt2 as ztensor 2.x writes it with seekable zstd"""
    _check(models.kept(_name("zstd"), lambda path: _write(path, encoding="zt.zstd-seekable/1")), 1, True)


def zt2_sharded() -> None:
    """distilgpt2 in three shards that ztensor 2.x wrote"""
    _check(models.kept(_name("sharded"), _write_sharded), len(SHARDS), False)


JOBS = (zt2_raw, zt2_zstd, zt2_sharded)
