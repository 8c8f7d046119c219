# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes", "numpy", "ztensor<1.2"]
# ///
"""Writes one file of testdata/zt1/ with an early ztensor. The answers come from the arrays given to it.

Run it for each of 0.1.4, 1.0.1 and 1.1.1 (1.0.2 already writes format 1.1):
    uv run --with ztensor==0.1.4 zt1_early.py
"""

import numpy as np
import ztensor

import answers
from zt1_arrays import COO, CSR, FOLDER, ORIGIN, RELEASE, SPARSE_SHAPE, VALUES, dense_answers, every_dtype, parts_answer


def main() -> None:
    major, minor, _ = RELEASE.split(".")
    path = FOLDER / f"v{major}_{minor}.zt"
    arrays = every_dtype()
    expected = dense_answers(arrays)
    with ztensor.Writer(str(path)) as writer:
        for name, array in arrays.items():
            writer.add_tensor(name, array)
        if major != "0":  # 0.1's Python writer has neither compression nor sparse tensors.
            compressed = np.arange(4000, dtype=np.int32).reshape(40, 100) % 7
            writer.add_tensor("compressed", compressed, compress=True)
            writer.add_sparse_csr("csr", VALUES, CSR["indices"], CSR["indptr"], SPARSE_SHAPE)
            writer.add_sparse_coo("coo", VALUES, COO["coords"], SPARSE_SHAPE)
            expected += [
                answers.dense("compressed", compressed),
                parts_answer("csr", "sparse_csr", SPARSE_SHAPE, CSR),
                parts_answer("coo", "sparse_coo", SPARSE_SHAPE, COO),
            ]
    answers.write(path, ORIGIN, expected)


if __name__ == "__main__":
    main()
