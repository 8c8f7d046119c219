# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "numpy"]
# ///
"""Writes samples of weights to testdata/ggml/samples.f32, and what the quantisers of others make of them beside it.

usage: ggml_quantizers.py LIBRARY, the path of llama.cpp's libggml-base.so

For the classic types the answer is the SHA-256 of the gguf package's blocks. For the K types, which the package
cannot write, it is the squared error of llama.cpp's blocks.
"""

import ctypes
import hashlib
import json
import sys
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt

import answers

Floats = npt.NDArray[np.float32]

VALUES = 4096  # in each sample


def round_trip(library: ctypes.CDLL, values: npt.NDArray[Any], name: str) -> Floats:
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    floats = values.astype(np.float32)
    blocks = np.zeros(floats.size // elements * size, np.uint8)
    getattr(library, f"quantize_row_q{name[1:]}_ref")(floats.ctypes, blocks.ctypes, ctypes.c_int64(floats.size))
    return gguf.dequantize(blocks, kind)


def samples(library: ctypes.CDLL) -> dict[str, Floats]:
    random = np.random.default_rng(0)

    def normal() -> npt.NDArray[np.float64]:
        return random.normal(0, 0.02, VALUES)

    # Each block of 32 has 127 and -127, in either order, and values that lie halfway between two codes or just below.
    ties = random.permuted(np.tile([127, -127, 0.5, -0.5, 0.49999997, 2.5, -63.5, 7.9375], (VALUES // 8, 1)), axis=1)
    drawn = {
        "normal": normal(),
        "heavy tails": random.standard_t(3, VALUES) / 50,
        "outliers": normal() * np.where(random.random(VALUES) < 0.004, 100, 1),
        "uneven groups": normal() * np.repeat(random.lognormal(0, 1.5, VALUES // 32), 32),
        "positive": 1 + normal(),
        "negative": normal() - 1,
        "large": normal() * 1e5,
        "tiny": normal() * 1e-3,
        "subnormal": normal() * 1e-36,
        "zeros": np.zeros(VALUES),
        "sparse": np.where(random.random(VALUES) < 0.1, normal(), 0),
        "constant": np.repeat(normal()[: VALUES // 256], 256),
        "ternary": random.integers(-1, 2, VALUES) / 32,
        "ties": ties.reshape(-1),
        "once Q4_0": round_trip(library, normal(), "Q4_0"),
        "once Q6_K": round_trip(library, normal(), "Q6_K"),
    }
    return {name: values.astype(np.float32) for name, values in drawn.items()}


def describe(library: ctypes.CDLL, name: str, values: Floats) -> answers.Answer:
    with np.errstate(all="ignore"):
        blocks = {kind: gguf.quantize(values, gguf.GGMLQuantizationType[kind]) for kind in ("Q4_0", "Q5_0", "Q8_0")}
        # Which of two zeros numpy takes for the minimum depends on the processor.
        blocks["Q5_1"] = gguf.quantize(values + np.float32(0), gguf.GGMLQuantizationType.Q5_1)
    errors = {kind: round_trip(library, values, kind) - values.astype(float) for kind in ("Q4_K", "Q5_K", "Q6_K")}
    return {
        "name": name,
        "sha256": {kind.lower(): hashlib.sha256(data.tobytes()).hexdigest() for kind, data in blocks.items()},
        "squared_error": {kind.lower(): float(error @ error) for kind, error in errors.items()},
    }


def main(library_path: str) -> None:
    library = ctypes.CDLL(library_path)
    drawn = samples(library)
    np.concatenate(list(drawn.values())).astype("<f4").tofile(answers.TESTDATA / "ggml/samples.f32")
    described = [describe(library, name, values) for name, values in drawn.items()]
    (answers.TESTDATA / "ggml/samples.json").write_text(json.dumps(described, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
