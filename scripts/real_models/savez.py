"""distilgpt2 as numpy saves it, compared with what `np.load` reads back."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from harness import models, same
from harness.clients import check_tree
from harness.mount import index, mounted
from oracles import from_library


def _check(save: Callable[..., None], encoding: str) -> None:
    folder = models.snapshot(models.DISTILGPT2)

    def write(path: Path) -> None:
        with path.open("wb") as file:  # given a name, numpy would add .npz to it
            save(file, **load_file(folder / "model.safetensors"))

    model = models.kept(f"distilgpt2-{folder.name[:12]}-{encoding}.npz", write)
    with mounted(model) as root:
        same("encodings", {entry["storage"]["encoding"] for entry in index(root).values()}, {encoding})
        check_tree(root, from_library(model))


def npz_stored() -> None:
    """distilgpt2 as np.savez writes it"""
    _check(np.savez, "raw")


def npz_deflated() -> None:
    """distilgpt2 as np.savez_compressed writes it"""
    _check(np.savez_compressed, "deflate")


JOBS = (npz_stored, npz_deflated)
