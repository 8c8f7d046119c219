# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes", "numpy>=2", "onnx"]
# ///
"""Writes testdata/numeric/: stored elements, and hashes of what numpy and ml_dtypes convert them to.

Run it on x86-64: on other processors numpy may quieten the signalling NaNs of float16.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx

import answers

FOLDER = answers.TESTDATA / "numeric"

Array = npt.NDArray[Any]

NARROW = {
    2: ("int2", "uint2"),
    4: ("int4", "uint4", "float4_e2m1fn"),
    6: ("float6_e2m3fn", "float6_e3m2fn"),
    8: (
        "bool",
        "int8",
        "uint8",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
    ),
    16: ("int16", "uint16", "float16", "bfloat16"),
}


def codes(bits: int) -> Array:
    """Every pattern. A packed type has each at every place in a block, and ends inside a byte."""
    every = np.arange(1 << bits, dtype="u2" if bits == 16 else "u1")
    return every if bits >= 8 else np.concatenate([*(np.roll(every, shift) for shift in range(4)), every[-3:]])


def integer_edges(dtype: str) -> Array:
    """The limits, and the neighbours of ties in float32 and float64, where rounding twice goes wrong."""
    info = np.iinfo(dtype)
    ties = [
        (1 << top) + odd * (1 << (top - digits))
        for digits in (24, 53)
        for top in (24, 25, 30, 31, 53, 54, 62, 63)
        for odd in (0, 1, 3, (1 << digits) - 1)
        if top >= digits
    ]
    near = {sign * tie + step for tie in (0, info.max, *ties) for sign in (1, -1) for step in (-1, 0, 1)}
    return np.array(sorted(value for value in near if info.min <= value <= info.max), dtype)


def float_edges() -> Iterator[Array]:
    """Zeros, subnormals, limits and NaNs; for float64 also the neighbours of ties in float32."""
    finite = np.array([0, 1, 2, 0x7FFFFF, 0x800000, 0x3F800000, 0x3F800001, 0x3FFFFFFF, 0x7F7FFFFF], "u4")
    single = np.concatenate([finite, np.array([0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF], "u4")])
    yield np.concatenate([single, single | np.uint32(1 << 31)]).view("f4")

    below = finite.view("f4").astype("f8")
    above = np.minimum((finite + 1).view("f4").astype("f8"), 2.0**128)
    ties = (below + above) / 2
    nans = np.array([0x7FF << 52 | payload for payload in (1, 1 << 29, 1 << 51, (1 << 52) - 1)], "u8").view("f8")
    far = [5e-324, 1e-300, 0.1, 1e300, np.inf]
    double = np.concatenate([below, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), nans, far])
    yield np.concatenate([double, -double])


def sha256(array: Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def answer(array: Array) -> dict[str, object]:
    """The float64 hash is of values: every NaN in it is 0x7ff8000000000000."""
    with np.errstate(invalid="ignore", over="ignore"):
        single, double = array.astype("f4"), array.astype("f8")
    double[np.isnan(double)] = np.nan
    hashes = {"float32": sha256(single), "float64": sha256(double)}
    if "float" not in array.dtype.name:
        hashes["int64"] = sha256(array.astype("i8"))
    return {"count": array.size, **hashes}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    arrays = [codes(bits).view(name) for bits, names in NARROW.items() for name in names]
    arrays += [*map(integer_edges, ("int32", "uint32", "int64", "uint64")), *float_edges()]
    for array in arrays:
        if array.dtype.name not in NARROW[8] + NARROW[16]:  # the test counts through those itself
            (FOLDER / f"{array.dtype.name}.bin").write_bytes(onnx.numpy_helper.from_array(array).raw_data)
    origin = f"numpy {np.__version__}, ml_dtypes {ml_dtypes.__version__}, onnx {onnx.__version__}"
    types = {array.dtype.name: answer(array) for array in arrays}
    (FOLDER / "answers.json").write_text(json.dumps({"origin": origin, "types": types}, indent=1) + "\n")


if __name__ == "__main__":
    main()
