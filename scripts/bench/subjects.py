"""The models that the rows read, and the other forms in which contenders need them."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench import synthetic
from bench.timing import Digests, digests
from harness import models, same
from harness.cli import Job
from harness.clients import Array, sha256
from oracles import expected


class Subject:
    """A safetensors file, which is fetched or written when a row first needs it."""

    def __init__(self, name: str, find: Callable[[], Path]) -> None:
        self.name, self._find = name, find

    @functools.cached_property
    def file(self) -> Path:
        return self._find()

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        return spans_of(self.file)

    @functools.cached_property
    def digests(self) -> Digests:
        """Quick digests of bytes that match the library's answers."""
        found: Digests = {}
        for want in expected(self.file)["tensors"]:
            array = self.read(want["name"])
            same(repr(want["name"]), sha256(array), want["sha256"])
            found |= digests({want["name"]: array})
        return found

    def read(self, name: str) -> Array:
        return np.fromfile(self.file, np.uint8, len(self.spans[name]), offset=self.spans[name].start)

    def form(self, suffix: str, write: Callable[[Path], object]) -> Path:
        """The model in another form, kept between runs."""
        return models.kept(f"{self.name}-{self.file.stat().st_size}-{suffix}", write)

    def plain(self) -> Path:
        """A folder with a `.bin` file for each tensor."""

        def write(folder: Path) -> None:
            folder.mkdir(exist_ok=True)
            for name in self.spans:
                self.read(name).tofile(folder / f"{name}.bin")

        return self.form("plain", write)


DISTILGPT2 = Subject("distilgpt2", lambda: models.snapshot(models.DISTILGPT2) / "model.safetensors")
LLAMA = Subject("llama", lambda: synthetic.llama(layers=4))


def on_both(*rows: Callable[[Subject], None]) -> list[Job]:
    """A job for each row on each model, named after the two."""

    def job(row: Callable[[Subject], None], subject: Subject) -> Job:
        def run() -> None:
            row(subject)

        run.__name__, run.__doc__ = f"{row.__name__}_{subject.name}", row.__doc__
        return run

    return [job(row, subject) for row in rows for subject in (DISTILGPT2, LLAMA)]


def spans_of(model: Path) -> dict[str, range]:
    """Where each tensor lies in a safetensors file, in file order. The library does not tell."""
    with model.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        base = file.tell()
    header.pop("__metadata__", None)
    offsets = sorted((entry["data_offsets"], name) for name, entry in header.items())
    return {name: range(base + start, base + end) for (start, end), name in offsets}
