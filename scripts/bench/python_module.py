"""Rows for the Python module, which runs the checkout's program whatever --binary or --against say."""

import functools
import json
import statistics
import time
from pathlib import Path

import safetensors.numpy

import tensorfs
from bench import pagecache, results, synthetic
from bench.race import alternate, race
from bench.subjects import DISTILGPT2, Subject, on_both
from bench.timing import Sample, digests, timed
from harness.clients import Array
from harness.environment import run_module

_FEW, _MANY = 10_000, 100_000  # tensors
_OPENS = 21


def _with_module(file: Path) -> Sample:
    def read() -> dict[str, Array]:
        with tensorfs.open(file) as model:
            return dict(model)

    pagecache.warm(file)
    return timed(read)


def python_numpy(subject: Subject) -> None:
    """from the path to every tensor as an array, by tensorfs.open and by safetensors.numpy.load_file"""

    def with_library() -> Sample:
        pagecache.warm(subject.file)
        return timed(lambda: safetensors.numpy.load_file(subject.file))

    everyone = {"safetensors": with_library, "tensorfs": lambda: _with_module(subject.file)}
    race(everyone, subject.digests, {"safetensors": 2})


def python_torch(subject: Subject) -> None:
    """from the path to every tensor in torch, by tensorfs.open and by safetensors.torch.load_file with a copy"""

    def read(way: str) -> Sample:
        pagecache.warm(subject.file)
        return Sample(*json.loads(run_module("frameworks", "bench.loaders", way, subject.file)))

    everyone = {"safetensors": lambda: read("copy"), "tensorfs": lambda: read("open")}
    race(everyone, subject.digests, {"safetensors": 1.2})


def python_open() -> None:
    """tensorfs.open of distilgpt2, from starting the server to knowing the names"""

    def milliseconds() -> float:
        start = time.perf_counter()
        with tensorfs.open(file):
            return (time.perf_counter() - start) * 1000

    file = DISTILGPT2.file
    results.limit(f"median of {_OPENS}", statistics.median(milliseconds() for _ in range(_OPENS)), 50, "ms")


def python_tensors() -> None:
    """tensorfs.open and every tensor, at 10,000 and at 100,000 tiny tensors"""

    def read(count: int) -> Sample:
        return _with_module(synthetic.many(count))._replace(amount=count)

    wanted = {count: digests(safetensors.numpy.load_file(synthetic.many(count))) for count in (_FEW, _MANY)}
    entrants = {f"{count:,} tensors": (functools.partial(read, count), want) for count, want in wanted.items()}
    few, many = alternate(entrants, "k tensors/s").values()
    results.ratio("a tenth of the tensors", many, few, 0.9)  # linear, within the noise


JOBS = (*on_both(python_numpy, python_torch), python_open, python_tensors)
