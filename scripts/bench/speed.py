"""Rows that read every tensor of a raw model."""

from bench import pagecache
from bench.contenders import files, packages, read_once
from bench.race import race
from bench.subjects import Subject, on_both


def fromfile(subject: Subject) -> None:
    """first np.fromfile of every tensor, source in the page cache"""
    race(files(subject, read_once) | packages(subject), subject.digests, {"bindfs": None, "native": None})


def evicted(subject: Subject) -> None:
    """first np.fromfile of every tensor, source evicted"""
    everyone = files(subject, read_once, pagecache.evict) | packages(subject, pagecache.evict)
    race(everyone, subject.digests, {"native": 0.8})


JOBS = on_both(fromfile, evicted)
