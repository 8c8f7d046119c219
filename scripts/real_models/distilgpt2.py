"""distilgpt2 in several containers, each compared with what `safetensors` loads from the original."""

import functools
from pathlib import Path

from answers import Answer
from harness import models, same
from harness.clients import check_tree
from harness.mount import index, mounted
from oracles import from_library


@functools.cache
def _folder() -> Path:
    return models.snapshot(models.DISTILGPT2)


@functools.cache
def _original() -> Answer:
    return from_library(_folder() / "model.safetensors")


def hub_folder() -> None:
    """distilgpt2's folder in the hub's cache, symlinks and all"""
    same("the weights are a symlink", (_folder() / "model.safetensors").is_symlink(), True)
    with mounted(_folder()) as root:
        check_tree(root, _original())


def hub_address() -> None:
    """distilgpt2 read from the hub through hf://"""
    with mounted(f"hf://{models.DISTILGPT2}") as root:
        check_tree(root, _original())


def zt1_raw() -> None:
    """distilgpt2 as ztensor 1.x writes it"""
    _check_zt1("raw")


def zt1_zstd() -> None:
    """distilgpt2 as ztensor 1.x writes it with zstd"""
    _check_zt1("zstd")


def as_zt1(encoding: str) -> Path:
    """distilgpt2 as a .zt 1.x file in the work folder."""
    name = f"distilgpt2-{_folder().name[:12]}-{encoding}.zt"
    return models.kept(name, lambda path: models.write_zt1(_folder() / "model.safetensors", path, encoding))


def _check_zt1(encoding: str) -> None:
    with mounted(as_zt1(encoding)) as root:
        same("encodings", {entry["storage"].get("encoding", "raw") for entry in index(root).values()}, {encoding})
        check_tree(root, _original())


JOBS = (hub_folder, hub_address, zt1_raw, zt1_zstd)
