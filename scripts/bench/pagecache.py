"""Puts files into the page cache, takes them out, and tells how much of them is there."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

from harness import CheckError

_LIBC = ctypes.CDLL(None, use_errno=True)
_CACHESTAT = 451  # the system call, since Linux 6.5


def warm(path: Path) -> None:
    """Reads a file, or those of a folder: some virtual machines evict what lies idle."""
    with Path(os.devnull).open("wb") as sink:
        for file in _files(path):
            with file.open("rb") as source:
                while os.sendfile(sink.fileno(), source.fileno(), None, 1 << 30):
                    pass


def evict(path: Path) -> None:
    for file in _files(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if left := share(file):
            raise CheckError(f"{left:.3%} of {file} stays cached; it must be on a disk, and mapped by no process")


def share(path: Path) -> float:
    """The share of a file's pages that are in the page cache."""
    mapping = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapping.size // mmap.PAGESIZE), np.uint8)
    if _LIBC.mincore(mapping.ctypes, ctypes.c_size_t(mapping.size), pages.ctypes):
        raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return float(np.mean(pages & 1))


def cached_bytes(descriptor: int) -> int:
    """How much of an open file is cached. On FUSE, opening or mapping it anew could drop those pages."""
    whole, counts = np.zeros(2, np.uint64), np.zeros(5, np.uint64)
    if _LIBC.syscall(_CACHESTAT, descriptor, whole.ctypes, counts.ctypes, 0):
        raise OSError(ctypes.get_errno(), "cachestat failed")
    return int(counts[0]) * mmap.PAGESIZE


def _files(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]
