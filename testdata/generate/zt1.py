# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes", "numpy", "ztensor==1.2.3"]
# ///
"""Writes the 1.2 files of testdata/zt1/ with ztensor. The answers come from the arrays given to it."""

import ml_dtypes
import numpy as np
import ztensor

import answers
from zt1_arrays import COO, CSR, FOLDER, ORIGIN, SPARSE_SHAPE, Arrays, dense_answers, every_dtype, parts_answer


def write_dense(stem: str, arrays: Arrays, compress: bool = False, checksum: str = "none") -> None:
    path = FOLDER / f"{stem}.zt"
    with ztensor.Writer(str(path)) as writer:
        for name, array in arrays.items():
            writer.write_numpy(name, array, compress=compress, checksum=checksum)
    answers.write(path, ORIGIN, dense_answers(arrays))


def toy_model() -> Arrays:
    random = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"embed.weight": (32, 8)}
    for layer in range(2):
        shapes |= {f"layers.{layer}.mlp.weight": (8, 8), f"layers.{layer}.mlp.bias": (8,)}
    model: Arrays = {name: random.normal(0, 0.5, shape).round(2).astype(np.float32) for name, shape in shapes.items()}
    model["head.weight"] = random.normal(0, 0.5, (32, 8)).astype(ml_dtypes.bfloat16)
    return model


def write_layouts(stem: str, compress: bool, checksum: str) -> None:
    quantized: Arrays = {
        "packed_weight": np.arange(8, dtype=np.int32) * 0x01234567,
        "scales": np.array([0.5, 0.25], np.float16),
        "zeros": np.array([8, 7], np.float16),
    }
    ragged: Arrays = {"lengths": np.array([1, 2], np.uint16), "items": np.array([1, 2, 3], np.float64)}
    objects = [
        ("csr", "sparse_csr", SPARSE_SHAPE, CSR, None),
        ("coo", "sparse_coo", SPARSE_SHAPE, COO, None),
        ("quantized", "quantized_group", (2, 32), quantized, {"bits": 4, "group_size": 32, "packing": "8_per_i32"}),
        ("custom", "ragged", (2, 2), ragged, None),
    ]
    path = FOLDER / f"{stem}.zt"
    with ztensor.Writer(str(path)) as writer:
        for name, layout, shape, parts, attributes in objects:
            tensor = ztensor.Tensor(parts, shape=shape, format=layout, attributes=attributes)
            writer.write(name, tensor, compress=compress, checksum=checksum)
    answers.write(path, ORIGIN, [parts_answer(name, layout, shape, parts) for name, layout, shape, parts, _ in objects])


def write_appended() -> None:
    path = FOLDER / "v1_2-appended.zt"
    arrays: Arrays = {"first": np.arange(5, dtype=np.float32), "second": np.arange(7, dtype=np.int16)}
    with ztensor.Writer(str(path)) as writer:
        writer.write_numpy("first", arrays["first"])
    with ztensor.Writer.append(str(path)) as writer:
        writer.write_numpy("second", arrays["second"])
    answers.write(path, ORIGIN, dense_answers(arrays))


def main() -> None:
    arrays = every_dtype() | {"empty": np.zeros((2, 0), np.float32)}
    write_dense("example", toy_model(), checksum="crc32c")
    write_dense("v1_2-raw", arrays, checksum="sha256")
    # Past 128 KiB, a zstd frame has several blocks.
    write_dense("v1_2-zstd", arrays | {"long": np.arange(100_000, dtype=np.int32) % 251}, True, "crc32c")
    write_dense("v1_2-no-tensors", {})
    write_layouts("v1_2-layouts", False, "none")
    write_layouts("v1_2-layouts-zstd", True, "sha256")
    write_appended()


if __name__ == "__main__":
    main()
