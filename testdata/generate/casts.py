# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes>=0.7", "numpy>=2"]
# ///
"""Writes testdata/numeric/casts.json: hashes of what `astype` makes of each float type's patterns.

A type of 16 bits or more has every value of its top 16 bits, before each of its `tails`.
A narrower one has the bytes 0 to 255, three times. Run it on x86-64, for the bits of NaNs.
"""

import hashlib
import json
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

import answers

SOURCES = {
    4: ("float4_e2m1fn",),
    6: ("float6_e2m3fn", "float6_e3m2fn"),
    8: ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    16: ("float16", "bfloat16"),
    32: ("float32",),
    64: ("float64",),
}
TARGETS = ("float32", "float16", "bfloat16")
# The bits that are worth half a step of a target, normal or subnormal.
HALF_STEPS = {32: (12, 13, 14, 15), 64: (28, 41, 42, 44, 47)}


def tails(bits: int) -> list[int]:
    """Ties towards an even and an odd neighbour, and what lies just beside them."""
    near = {(odd << bit) + step for bit in HALF_STEPS.get(bits, ()) for odd in (1, 3) for step in (-1, 0, 1)}
    return sorted({tail % (1 << (bits - 16)) for tail in (-1, 0, 1, *near)}) if bits >= 16 else []


def patterns(dtype: str, bits: int) -> npt.NDArray[Any]:
    if bits >= 16:
        tops = np.arange(1 << 16, dtype="u8") << np.uint64(bits - 16)
        return np.asarray(np.array(tails(bits), "u8")[:, None] | tops).astype(f"u{bits // 8}").view(dtype)
    stream = np.unpackbits(np.tile(np.arange(256, dtype="u1"), 3), bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").view(dtype)


def answer(dtype: str, bits: int) -> dict[str, object]:
    with np.errstate(invalid="ignore", over="ignore"):
        hashes = {to: hashlib.sha256(patterns(dtype, bits).astype(to).tobytes()).hexdigest() for to in TARGETS}
    return {"tails": tails(bits), "sha256": hashes}


def main() -> None:
    origin = f"numpy {np.__version__}, ml_dtypes {ml_dtypes.__version__}"
    types = {dtype: answer(dtype, bits) for bits, dtypes in SOURCES.items() for dtype in dtypes}
    text = json.dumps({"origin": origin, "types": types}, indent=1)
    (answers.TESTDATA / "numeric/casts.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
