"""Allocates arrays that are quick to fill. Faulting in small pages takes longer than receiving their bytes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

_HUGE_PAGE = 2 << 20
# numpy asks for huge pages from this size on. Each such array takes two of the few mappings that a process may have.
_MIN_HUGE_ARRAY = 4 << 20
_CACHE_LINE = 64


def empty(shape: Sequence[int], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Like `np.empty`, but a large array is placed so that it covers as many whole huge pages as it can."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes < _MIN_HUGE_ARRAY:
        return np.empty(shape, dtype)
    # Wherever it starts, this block contains that many huge pages and no more. The array covers them all, so the
    # padding lies in small pages that are never touched.
    huge_pages, remainder = divmod(nbytes, _HUGE_PAGE)
    block = np.empty((huge_pages + 1) * _HUGE_PAGE, np.uint8)
    first_boundary = -block.ctypes.data % _HUGE_PAGE
    offset = max(0, first_boundary - remainder) // _CACHE_LINE * _CACHE_LINE
    return np.ndarray(shape, dtype, block, offset)
