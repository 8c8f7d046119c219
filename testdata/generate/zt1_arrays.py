"""The arrays that every ztensor release is given to write."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

import answers

FOLDER = answers.TESTDATA / "zt1"
RELEASE = version("ztensor")
ORIGIN = f"ztensor {RELEASE}"

Arrays = dict[str, npt.NDArray[Any]]

DTYPES = (
    *(np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.bool_),
    *(np.int64, np.int32, np.int16, np.int8, np.uint64, np.uint32, np.uint16, np.uint8),
)

SPARSE_SHAPE = (3, 5)
VALUES = np.array([1.5, -2, 3, 4], np.float32)
CSR: Arrays = {
    "values": VALUES,
    "indices": np.array([0, 3, 1, 4], np.uint64),
    "indptr": np.array([0, 2, 2, 4], np.uint64),
}
COO: Arrays = {"values": VALUES, "coords": np.array([[0, 0, 2, 2], [0, 3, 1, 4]], np.uint64)}


def every_dtype() -> Arrays:
    return {np.dtype(dtype).name: (np.arange(6) * 21).reshape(2, 3).astype(dtype) for dtype in DTYPES}


def dense_answers(arrays: Arrays) -> list[answers.Answer]:
    return [answers.dense(name, array) for name, array in arrays.items()]


def parts_answer(name: str, layout: str, shape: Sequence[int], parts: Mapping[str, npt.NDArray[Any]]) -> answers.Answer:
    return answers.with_parts(name, layout, shape, {key: answers.part(array) for key, array in parts.items()})
