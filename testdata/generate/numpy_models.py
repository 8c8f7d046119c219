# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes", "numpy>=2"]
# ///
"""Writes testdata/numpy/ with numpy. The answers come from the arrays given to it."""

import math
import zipfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import numpy.typing as npt

import answers

FOLDER = answers.TESTDATA / "numpy"
ORIGIN = f"numpy {np.__version__}"

Array = npt.NDArray[Any]

NUMBERS = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
SHAPES = {"scalar": (), "one": (1,), "empty": (0,), "empty_inside": (2, 0, 3), "rank5": (2, 1, 3, 2, 2)}
RECORD = np.dtype(
    [("id", "u1"), (("a title", "größe"), ">f4", (2,)), ("it's", [("a", "<i2"), ("b", "S3")])], align=True
)


def ramp(dtype: npt.DTypeLike, shape: tuple[int, ...] = (2, 3, 4)) -> Array:
    values: Array = np.arange(math.prod(shape)).reshape(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (values + 0.5)
    return np.array(values, dtype)


def records(dtype: np.dtype[Any], order: str = "C") -> tuple[Array, answers.Answer]:
    """A 2 by 3 array of records, and the answer for its bytes, padding included."""
    rows = np.arange(6 * dtype.itemsize, dtype=np.uint8).view(f"V{dtype.itemsize}").reshape(2, 3)
    laid_out = np.asfortranarray(rows) if order == "F" else rows
    return laid_out.view(dtype), answers.stored(rows.dtype.str, rows.tobytes())


def npy(name: str, array: Array, version: tuple[int, int], **differs: object) -> None:
    path = FOLDER / f"{name}.npy"
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)
    answers.write(path, ORIGIN, [answers.dense(name, array) | differs])


def npz(name: str, arrays: dict[str, Array], save: Callable[..., None] = np.savez, **differs: answers.Answer) -> None:
    """`differs` has, under an array's name, the keys of its answer that do not follow from the array."""
    path = FOLDER / f"{name}.npz"
    save(path, **arrays)
    answers.write(path, ORIGIN, (answers.dense(key, array) | differs.get(key, {}) for key, array in arrays.items()))


def appended() -> None:
    path = FOLDER / "appended.npy"
    arrays = {"appended": ramp("f4"), "appended.1": ramp("i2", (5,)), "appended.2": ramp(">f8").T}
    with path.open("wb") as file:
        for array in arrays.values():
            np.save(file, array)
    answers.write(path, ORIGIN, (answers.dense(name, array) for name, array in arrays.items()))


def other_types() -> None:
    typed = {
        "bytes": (ramp("S3"), "|S3"),
        "text": (ramp("<U2"), "<U2"),
        "text_big_fortran": (ramp(">U2").T, "<U2"),
        "dates": (ramp("M8[D]"), "<M8[D]"),
        "durations_big": (ramp(">m8[25ms]"), "<m8[25ms]"),
        "long_double": (np.arange(48, dtype=np.uint8).view("<f16"), "<f16"),
        "bfloat16": (ramp(ml_dtypes.bfloat16), "|V2"),
        "float8_e5m2": (ramp(ml_dtypes.float8_e5m2), "float8_e5m2"),
    }
    arrays = {name: array for name, (array, _) in typed.items()}
    differs = {name: {"dtype": dtype} for name, (_, dtype) in typed.items()}
    arrays["records"], differs["records"] = records(RECORD)
    arrays["records_fortran"], differs["records_fortran"] = records(np.dtype("<i2,>f4"), "F")
    npz("other-types", arrays, np.savez, **differs)


def mixed() -> None:
    path, weight, config = FOLDER / "mixed.npz", ramp("f4"), b'{"layers": 2}'
    np.savez(path, options=np.array({"rate": 0.1}), weight=weight)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo("config.json"), config)
    tensors = [
        {"name": "options", "layout": "dense", "shape": [], "dtype": "object"},
        answers.dense("weight", weight),
        answers.packed("config.json", "uint8", [len(config)], config),
    ]
    answers.write(path, ORIGIN, tensors, unreadable=["options"])


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    npy("version1", ramp("f4"), (1, 0))
    npy("version2", ramp(">c8").T, (2, 0))
    array, answer = records(np.dtype([("权重", "<f4"), ("n", "<i2")]))
    npy("version3", array, (3, 0), **answer)
    appended()

    numbers = {code: ramp(code) for code in NUMBERS}
    moved = {f"big/{code}": ramp(f">{code}") for code in NUMBERS} | {
        f"fortran/{code}": ramp(code).T for code in ("u1", "f2", "f4", ">i8", ">c16")
    }
    shapes = {name: ramp("f4", shape) for name, shape in SHAPES.items()}
    npz("stored", numbers | moved | shapes)
    npz("deflated", numbers | moved | shapes, np.savez_compressed)
    npz("no-arrays", {})
    with mock.patch("zipfile.ZIP64_LIMIT", 0):  # gives a small archive the records of a huge one
        npz("zip64", {"a": ramp("f4"), "b": ramp("i8")})
    other_types()
    mixed()


if __name__ == "__main__":
    main()
