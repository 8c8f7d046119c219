# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "ztensor==1.2.3"]
# ///
"""Writes the .zt 1.2 file of testdata/sparse/ with ztensor. The answers come from numpy."""

import numpy as np
import ztensor

import answers
from sparse_arrays import FOLDER, answer, csr, noise, scatter


def main() -> None:
    path, tensors = FOLDER / "sparse-zt1.zt", []
    with ztensor.Writer(str(path)) as writer:
        for dtype in ("float64", "float32", "float16", "int64", "uint64", "int8", "uint16"):
            cells, rows = scatter((3, 4, 5), 50, repeats=True), scatter((9, 7), 30, repeats=True, ordered=True)
            for layout, shape, coords, parts in (
                ("sparse_coo", (3, 4, 5), cells, {"values": noise(50, dtype), "coords": cells.astype(np.uint64)}),
                ("sparse_csr", (9, 7), rows, csr(9, rows, noise(30, dtype), np.uint64)),
            ):
                name = f"{layout}.{dtype}"
                writer.write(name, ztensor.Tensor(parts, shape=shape, format=layout), compress=dtype == "float32")
                tensors.append(answer(name, layout, shape, coords, parts))
    answers.write(path, "ztensor 1.2.3", tensors)


if __name__ == "__main__":
    main()
