"""Rows that read every tensor of a raw model."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier

import numpy as np

from bench import contenders, pagecache
from bench.contenders import Places, files, packages, read_once
from bench.peers import PEERS
from bench.race import race
from bench.subjects import Subject, on_both
from bench.timing import Arrays, Digests, Sample, clock, digests, touch_memory


def fromfile(subject: Subject) -> None:
    """first np.fromfile of every tensor, source in the page cache"""
    race(files(subject, read_once) | packages(subject), subject.digests, {"bindfs": None, "native": None})


def evicted(subject: Subject) -> None:
    """first np.fromfile of every tensor, source evicted"""
    everyone = files(subject, read_once, pagecache.evict) | packages(subject, pagecache.evict)
    race(everyone, subject.digests, {"native": 0.8})


def memmap_first(subject: Subject) -> None:
    """np.memmap of every tensor, first pass"""

    def read(places: Places) -> Sample:
        seconds, found = clock(lambda: digests(_map(places)))
        return Sample(seconds, _size(places), found)

    everyone = {name: contender for name, contender in files(subject, read).items() if name not in PEERS}
    race(everyone, subject.digests, {"native": None})


def memmap_kept(subject: Subject) -> None:
    """np.memmap of every tensor, second pass over the same mappings"""

    def read(places: Places) -> Sample:
        mappings = _map(places)
        digests(mappings)
        seconds, found = clock(lambda: digests(mappings))
        return Sample(seconds, _size(places), found)

    everyone = files(subject, read)
    race({name: everyone[name] for name in ("native", "tensorfs")}, subject.digests, {"native": None})


def memmap_anew(subject: Subject) -> None:
    """np.memmap of every tensor, second pass with new mappings"""

    def read(places: Places) -> Sample:
        digests(_map(places))
        seconds, found = clock(lambda: digests(_map(places)))
        return Sample(seconds, _size(places), found)

    race(files(subject, read), subject.digests, {"native": None})


def two_readers(subject: Subject) -> None:
    """two processes at once, each with np.fromfile on its half of the tensors"""
    race(files(subject, _read_halves), subject.digests, {"bindfs": None})


def _map(places: Places) -> Arrays:
    return {name: np.memmap(at.file, np.uint8, "r", at.offset, at.size) for name, at in places.items()}


def _size(places: Places) -> int:
    return sum(at.size for at in places.values())


def _read_halves(places: Places) -> Sample:
    items = list(places.items())
    ends = np.cumsum([at.size for at in places.values()])
    middle = int(np.abs(ends - ends[-1] / 2).argmin()) + 1
    fork = multiprocessing.get_context("fork")
    touch_memory()
    with ProcessPoolExecutor(2, fork, _barriers.append, (fork.Barrier(2, timeout=120),)) as pool:
        starts, stops, found = zip(*pool.map(_read_half, (dict(items[:middle]), dict(items[middle:]))), strict=True)
    return Sample(max(stops) - min(starts), _size(places), found[0] | found[1])


_barriers: list[Barrier] = []  # a barrier reaches a worker only when that starts


def _read_half(places: Places) -> tuple[float, float, Digests]:
    (barrier,) = _barriers
    barrier.wait()
    start = time.monotonic()
    arrays = contenders.fromfile(places)
    stop = time.monotonic()
    barrier.wait()  # checking would take a core from the other reader
    return start, stop, digests(arrays)


JOBS = on_both(fromfile, evicted, memmap_first, memmap_kept, memmap_anew, two_readers)
