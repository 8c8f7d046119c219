"""Real models, and files made from them."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from harness import WORK
from harness.environment import run_module

DISTILGPT2 = "distilbert/distilgpt2"


def snapshot(repository: str) -> Path:
    """The folder of a model's safetensors, config and tokenizer in the hub's cache."""
    return Path(snapshot_download(repository, allow_patterns=["*.safetensors", "*.json", "*.txt"]))


def kept(name: str, write: Callable[[Path], object]) -> Path:
    """A file in the work folder. `write` makes it the first time; an interrupted run leaves none."""
    path = WORK / name
    if not path.exists():
        print(f"  writing {path}", flush=True)
        WORK.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        write(unfinished)
        unfinished.rename(path)
    return path


def write_zt1(source: Path, target: Path, encoding: str) -> None:
    """Has ztensor 1.x write the tensors of a safetensors file, `raw` or with `zstd`."""
    run_module("ztensor1", "harness.write_zt1", source, target, encoding)
