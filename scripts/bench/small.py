"""Rows of small reads on a fresh mount. They take the largest matrix, which in distilgpt2 is the embedding."""

import os
import subprocess
from collections.abc import Callable

import numpy as np
import safetensors

from bench.contenders import Location, Locations, files
from bench.race import BEST_PEER, race
from bench.subjects import Subject, on_both
from bench.timing import Sample, clock, digests, sample_of, timed
from harness.clients import Array

_ROWS = 2000


def dd(subject: Subject) -> None:
    """dd bs=4k of the largest tensor"""
    name = _largest(subject)

    def read(locations: Locations) -> Sample:
        at = locations[name]
        command = ["dd", f"if={at.file}", "bs=4k", f"skip={at.offset}", f"count={at.size}"]
        command += ["iflag=skip_bytes,count_bytes", "status=none"]
        with os.fdopen(os.memfd_create("dd"), "w+b") as output:
            os.posix_fallocate(output.fileno(), 0, at.size)
            seconds, _ = clock(lambda: subprocess.check_call(command, stdout=output))
            output.seek(0)
            return sample_of(seconds, {name: np.fromfile(output, np.uint8)})

    race(files(subject, read), {name: subject.digests[name]}, {BEST_PEER: 1.0})


def rows_pread(subject: Subject) -> None:
    """2,000 random rows of the largest matrix, by pread on one open file"""

    def pick(at: Location, width: int, rows: list[int]) -> Array:
        with at.file.open("rb", buffering=0) as file:
            pieces = [os.pread(file.fileno(), width, at.offset + row * width) for row in rows]
        return np.frombuffer(b"".join(pieces), np.uint8)

    _race_rows(subject, pick)


def _race_rows(subject: Subject, pick: Callable[[Location, int, list[int]], Array]) -> None:
    name = _largest(subject)
    with safetensors.safe_open(subject.file, "numpy") as opened:
        height = opened.get_slice(name).get_shape()[0]
    width = len(subject.spans[name]) // height
    rows: list[int] = np.random.default_rng(0).choice(height, _ROWS, replace=False).tolist()

    def read(locations: Locations) -> Sample:
        return timed(lambda: {name: pick(locations[name], width, rows)})._replace(amount=_ROWS)

    want = digests({name: subject.read(name).reshape(height, width)[rows]})
    race(files(subject, read), want, {BEST_PEER: 1.0}, "k rows/s")


def _largest(subject: Subject) -> str:
    return max(subject.spans, key=lambda name: len(subject.spans[name]))


JOBS = on_both(dd, rows_pread)
