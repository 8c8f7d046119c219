# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "ml_dtypes", "numpy"]
# ///
"""Writes testdata/ggml/hashes.json: for each block type, the SHA-256 of the float32 that seeded blocks give.

The blocks are the SHAKE128 stream of the type's name, then that stream with each byte replaced by one of EDGES.
Every NaN is hashed as 0x7fc00000.
"""

import hashlib
import json
from collections.abc import Callable
from functools import partial

import numpy as np
import numpy.typing as npt
from gguf import GGML_QUANT_SIZES
from gguf.quants import dequantize

import answers

Bytes = npt.NDArray[np.uint8]
Floats = npt.NDArray[np.float32]

BLOCKS = 4096
# Side by side, these make scales that are zero, subnormal, the largest, infinite or NaN, of either sign.
EDGES = bytes.fromhex("00 00 00 01 03 04 3c 7b 7c 7e 7f 80 80 c0 fc ff")


def half(blocks: Bytes) -> Floats:
    return blocks[:, :2].view("<f2").astype(np.float32)


def q1_0(blocks: Bytes) -> Floats:
    return np.where(np.unpackbits(blocks[:, 2:], axis=1, bitorder="little"), half(blocks), -half(blocks))


def q2_0(blocks: Bytes) -> Floats:
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.int8)
    return (bits[:, ::2] + 2 * bits[:, 1::2] - 1).astype(np.float32) * half(blocks)


def q8_1(blocks: Bytes) -> Floats:
    return blocks[:, 4:].view(np.int8).astype(np.float32) * half(blocks)


def q8_k(blocks: Bytes) -> Floats:
    return blocks[:, 4:260].view(np.int8).astype(np.float32) * blocks[:, :4].view(np.float32)


def digest(name: str, size: int, convert: Callable[[Bytes], Floats]) -> str:
    stream = np.frombuffer(hashlib.shake_128(name.encode()).digest(BLOCKS * size), np.uint8)
    edges = np.frombuffer(EDGES, np.uint8)[stream % len(EDGES)]
    with np.errstate(all="ignore"):
        values = convert(np.concatenate([stream, edges]).reshape(-1, size))
    assert values.dtype == np.float32
    return hashlib.sha256(np.where(np.isnan(values), 0x7FC00000, values.view("<u4")).tobytes()).hexdigest()


def main() -> None:
    types: dict[str, tuple[int, Callable[[Bytes], Floats]]] = {
        kind.name.lower(): (size, partial(dequantize, qtype=kind))
        for kind, (elements, size) in GGML_QUANT_SIZES.items()
        if elements > 1
    }
    # The package cannot dequantise these, so they follow ggml's definitions.
    types |= {"q1_0": (18, q1_0), "q2_0": (18, q2_0), "q8_1": (36, q8_1), "q8_k": (292, q8_k)}
    hashes = {name: digest(name, *how) for name, how in sorted(types.items())}
    document = {"blocks": BLOCKS, "edges": list(EDGES), "sha256": hashes}
    (answers.TESTDATA / "ggml" / "hashes.json").write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
