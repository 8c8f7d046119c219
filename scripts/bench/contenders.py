"""The ways to reach a tensor's bytes: in the model file, through a mount, or through a package."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (lets safetensors load bfloat16)
import numpy as np
import safetensors
import ztensor

from bench import pagecache
from bench.peers import PEERS
from bench.race import Contender
from bench.subjects import Subject
from bench.timing import Arrays, Sample, timed
from harness.mount import mounted


class Location(NamedTuple):
    file: Path
    offset: int
    size: int


Locations = Mapping[str, Location]
Reader = Callable[[Locations], Sample]
Prepare = Callable[[Path], None]  # warms or evicts a source
Mount = Callable[[Path], AbstractContextManager[Path]]


def fromfile(locations: Locations) -> Arrays:
    return {name: np.fromfile(at.file, np.uint8, at.size, offset=at.offset) for name, at in locations.items()}


def read_once(locations: Locations) -> Sample:
    return timed(lambda: fromfile(locations))


def bins(root: Path, spans: Mapping[str, range]) -> Locations:
    return {name: Location(root / f"{name}.bin", 0, len(at)) for name, at in spans.items()}


def through(
    mount: Mount, source: Path, spans: Mapping[str, range], read: Reader, prepare: Prepare = pagecache.warm
) -> Contender:
    """A reader on a fresh mount."""

    def contender() -> Sample:
        prepare(source)
        with mount(source) as root:
            return read(bins(root, spans))

    return contender


def files(subject: Subject, read: Reader, prepare: Prepare = pagecache.warm) -> dict[str, Contender]:
    """A reader on the model file itself, on tensorfs and on each peer."""

    def native() -> Sample:
        prepare(subject.file)
        return read({name: Location(subject.file, at.start, len(at)) for name, at in subject.spans.items()})

    return {
        "native": native,
        "tensorfs": through(mounted, subject.file, subject.spans, read, prepare),
        **{name: through(p.mounted, p.source(subject), subject.spans, read, prepare) for name, p in PEERS.items()},
    }


def packages(subject: Subject, prepare: Prepare = pagecache.warm) -> dict[str, Contender]:
    """The packages, each of which opens the model file and copies every tensor out of it."""
    loaders = {"safetensors": _load_safetensors, "ztensor": load_ztensor}
    return {name: functools.partial(loading, load, subject.file, prepare) for name, load in loaders.items()}


def loading(load: Callable[[Path], Arrays], model: Path, prepare: Prepare = pagecache.warm) -> Sample:
    prepare(model)
    return timed(lambda: load(model))


def _load_safetensors(model: Path) -> Arrays:
    with safetensors.safe_open(model, "numpy") as opened:
        return {name: opened.get_tensor(name) for name in opened.offset_keys()}


def load_ztensor(model: Path) -> Arrays:
    with ztensor.open(str(model)) as opened:
        return {
            t.name: np.frombuffer(t, np.uint8).copy() if t.caps.map else np.frombuffer(t.tobytes(), np.uint8)
            for t in opened.values()
        }
