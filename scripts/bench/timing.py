"""Times one piece of work. It imports little, so that the environment of ztensor 1.x can use it too."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
import xxhash

Arrays = Mapping[str, npt.NDArray[Any]]
Work = Callable[[], Arrays]
Digests = dict[str, int]
T = TypeVar("T")

_TOUCHED = 5 << 28  # bytes; more than a reader and a server take in any row


class Sample(NamedTuple):
    seconds: float
    amount: int  # of bytes, rows or names
    digests: Digests


def digests(arrays: Arrays) -> Digests:
    return {name: xxhash.xxh3_64_intdigest(array.reshape(-1).view(np.uint8).data) for name, array in arrays.items()}


def touch_memory() -> None:
    """A virtual machine may have given its free memory back to the host, and the first touch is then slow."""
    np.empty(_TOUCHED, np.uint8)[::4096] = 1


def clock(work: Callable[[], T]) -> tuple[float, T]:
    touch_memory()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def timed(work: Work) -> Sample:
    # Checking between reads would give a server free time to work ahead.
    return sample_of(*clock(work))


def sample_of(seconds: float, arrays: Arrays) -> Sample:
    return Sample(seconds, sum(array.nbytes for array in arrays.values()), digests(arrays))


def written(pid: int) -> int:
    """How many bytes a process has sent on their way to a disk."""
    return int(dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())["write_bytes"])
