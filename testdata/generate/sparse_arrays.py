"""Sparse arrays for the fixtures of testdata/sparse/, and their dense values according to numpy."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

import answers

FOLDER = answers.TESTDATA / "sparse"
RANDOM = np.random.default_rng(0)

Array = npt.NDArray[Any]


def with_float32(answer: answers.Answer, dense: Array) -> answers.Answer:
    return answer | {"f32_sha256": hashlib.sha256(dense.astype("<f4").tobytes()).hexdigest()}


def answer(name: str, layout: str, shape: tuple[int, ...], coords: Array, parts: Mapping[str, Array]) -> answers.Answer:
    """The answer for parts that put their values at `coords`, which is `[rank, n]`."""
    dense = np.zeros(shape, parts["values"].dtype)
    np.add.at(dense, tuple(coords.astype(np.int64)), parts["values"])
    described = {key: answers.part(array) for key, array in parts.items()}
    return with_float32(answers.with_parts(name, layout, shape, described), dense)


def scatter(shape: tuple[int, ...], count: int, repeats: bool = False, ordered: bool = False) -> Array:
    """Coordinates of `count` cells, as `[rank, count]`."""
    positions = RANDOM.choice(int(np.prod(shape)), count, replace=repeats)
    return np.array(np.unravel_index(np.sort(positions) if ordered else positions, shape))


def noise(count: int, dtype: npt.DTypeLike) -> Array:
    """Integers over the whole range of their type, or floats of which the first is -0.0."""
    if np.issubdtype(dtype, np.integer):
        return np.frombuffer(RANDOM.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    values = RANDOM.normal(0, 10, count)
    values[:1] = -0.0
    return values.astype(dtype)


def csr(rows: int, coords: Array, values: Array, index: npt.DTypeLike) -> dict[str, Array]:
    """The parts for coordinates whose rows do not fall."""
    indptr = np.searchsorted(coords[0], np.arange(rows + 1))
    return {"values": values, "indices": coords[1].astype(index), "indptr": indptr.astype(index)}
