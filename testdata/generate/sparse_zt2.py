# /// script
# requires-python = ">=3.11"
# dependencies = ["cbor2", "gguf", "ml_dtypes", "numpy", "xxhash", "ztensor==2.1.2"]
# ///
"""Writes the .zt 2 file of testdata/sparse/ with ztensor. The answers come from numpy."""

import ml_dtypes
import numpy as np

import answers
import zt2
from sparse_arrays import FOLDER, answer, csr, noise, scatter


def main() -> None:
    path, tensors = FOLDER / "sparse-zt2.zt", []
    with zt2.writer(path) as file:
        for dtype, index, encoding in (
            (ml_dtypes.bfloat16, np.uint32, None),
            (ml_dtypes.float8_e4m3fn, np.uint64, zt2.SEEKABLE),
        ):
            cells, rows = scatter((6, 5, 40), 90), scatter((30, 50), 40, ordered=True)
            for layout, shape, coords, parts in (
                ("sparse_coo", (6, 5, 40), cells, {"values": noise(90, dtype), "coords": cells.astype(index)}),
                ("sparse_csr", (30, 50), rows, csr(30, rows, noise(40, dtype), index)),
            ):
                name = f"{layout}.{np.dtype(dtype).name}"
                file.add_object(name, shape, {k: zt2.part(a, encoding) for k, a in parts.items()}, f"zt.{layout}/1")
                tensors.append(answer(name, layout, shape, coords, parts))
    answers.write(path, zt2.ORIGIN, tensors)


if __name__ == "__main__":
    main()
