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


def write_zt2(source: Path, target: Path, share: slice = slice(None), encoding: str | None = None) -> None:
    """Has ztensor 2.x write a share of the tensors of a safetensors file."""
    import ztensor  # the frameworks environment lacks it, and imports this module too

    with ztensor.open(str(source)) as model, ztensor.Writer(str(target), canonical=False) as writer:
        for tensor in model.values()[share]:
            writer.add(tensor.name, tensor.tobytes(), tensor.shape, tensor.dtype, tensor.logical, encoding)
