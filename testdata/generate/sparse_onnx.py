# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "onnx"]
# ///
"""Writes the ONNX file of testdata/sparse/ with onnx. The answers come from numpy."""

import numpy as np
import onnx
from onnx import helper
from onnx.numpy_helper import from_array

import answers
from sparse_arrays import FOLDER, answer, noise, scatter


def main() -> None:
    path, stored, tensors = FOLDER / "sparse-onnx.onnx", [], []
    for shape, count, dtype in (((4, 5, 6), 25, "float32"), ((70,), 9, "int32"), ((3, 3), 0, "float16")):
        coords, values = scatter(shape, count, ordered=True), noise(count, dtype)
        for form, indices in (("positions", np.ravel_multi_index(tuple(coords), shape)), ("coordinates", coords.T)):
            name, parts = f"{form}.{dtype}", {"values": values, "indices": np.asarray(indices)}
            stored.append(helper.make_sparse_tensor(from_array(values, name), from_array(parts["indices"]), shape))
            tensors.append(answer(name, "sparse_coo", shape, coords, parts))
    onnx.save(helper.make_model(helper.make_graph([], "graph", [], [], sparse_initializer=stored)), path)
    answers.write(path, f"onnx {onnx.__version__}", tensors)


if __name__ == "__main__":
    main()
