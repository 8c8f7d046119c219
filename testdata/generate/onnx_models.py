# /// script
# requires-python = ">=3.11"
# dependencies = ["ml_dtypes", "numpy", "onnx>=1.24"]
# ///
"""Writes testdata/onnx/ with the onnx package. The answers come from the arrays given to it."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx
from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto, helper
from onnx.numpy_helper import from_array

import answers

FOLDER = answers.TESTDATA / "onnx"
RANDOM = np.random.default_rng(0)
METADATA = {"license": "none", "note": "größe\n模型"}

Array = npt.NDArray[Any]
Arrays = Mapping[str, Array]


def floats(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def sample(dtype: np.dtype[Any]) -> Array:
    """15 values, which leave the last byte of a packed type partly empty. Integers include both extremes."""
    if dtype.kind == "b":
        return floats(3, 5) < 0
    if dtype.kind == "c":
        return np.asarray(floats(3, 5) + 1j * floats(3, 5), dtype)
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        low, high = int(limits.min), int(limits.max)
        return np.array([low + (high - low) * step // 14 for step in range(15)], dtype).reshape(3, 5)
    return (abs(floats(3, 5)) if "e8m0" in dtype.name else floats(3, 5)).astype(dtype)


def dense(arrays: Arrays) -> list[answers.Answer]:
    """from_array packs the types that numpy holds one to a byte."""
    return [answers.packed(name, a.dtype.name, a.shape, from_array(a).raw_data) for name, a in arrays.items()]


def raw(arrays: Arrays) -> list[TensorProto]:
    return [from_array(array, name) for name, array in arrays.items()]


def typed(arrays: Arrays) -> list[TensorProto]:
    return [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a) for name, a in arrays.items()
    ]


def sparse(name: str, shape: Sequence[int], values: Array, indices: Array) -> tuple[SparseTensorProto, answers.Answer]:
    parts = {"values": answers.part(values), "indices": answers.part(indices)}
    tensor = helper.make_sparse_tensor(from_array(values, name), typed({"": indices})[0], shape)
    return tensor, answers.with_parts(name, "sparse_coo", shape, parts)


def constant(name: str, **value: Any) -> NodeProto:
    return helper.make_node("Constant", [], [name], **value)


def graph(tensors: Sequence[TensorProto], nodes: Sequence[NodeProto] = (), **more: Any) -> GraphProto:
    return helper.make_graph(nodes, "graph", [], [], tensors, **more)


def write(case: str, body: GraphProto, tensors: Iterable[answers.Answer], **external: Any) -> None:
    """A model with external data gets a folder."""
    model = helper.make_model(body, producer_name="tensorfs fixtures")
    helper.set_model_props(model, METADATA)
    path = FOLDER / (f"{case}/model.onnx" if external else f"{case}.onnx")
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **external)
    answers.write(path.parent if external else path, f"onnx {onnx.__version__}", tensors, metadata=METADATA)


def write_types() -> None:
    dtypes = map(helper.tensor_dtype_to_np_dtype, sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
    arrays = {dtype.name: sample(dtype) for dtype in dtypes}
    # Unlike the other packed types, these are not packed in their typed field.
    float6 = {name: arrays.pop(name) for name in ("float6_e2m3fn", "float6_e3m2fn")}
    for dtype in ("float32", "int64"):
        arrays |= {f"{dtype}.scalar": np.array(-7, dtype), f"{dtype}.empty": np.zeros((2, 0, 3), dtype)}
    for prefix, group in (("", arrays), ("float6-", float6)):
        write(f"{prefix}raw-data", graph(raw(group)), dense(group))
        write(f"{prefix}typed-fields", graph(typed(group)), dense(group))


def write_sparse() -> None:
    cases = (
        sparse("positions", (4, 50), floats(3), np.array([0, 7, 199])),
        sparse("coordinates", (2, 3, 4), floats(2).astype(np.float16), np.array([[0, 1, 3], [1, 2, 0]])),
        sparse("all_zero", (3, 3), floats(0), np.zeros(0, np.int64)),
    )
    bias = {"bias": floats(4)}
    body = graph(raw(bias), sparse_initializer=[tensor for tensor, _ in cases])
    write("sparse", body, [*dense(bias), *(wanted for _, wanted in cases)])


def write_constants() -> None:
    arrays = {
        "/layer.0/Constant_output_0": floats(2, 3),
        "typed": np.array([[-1, 300]], np.int16),
        "float": np.array(0.1, np.float32),
        "floats": floats(3),
        "int": np.array(-5),
        "ints": np.array([-1, 0, 1 << 40]),
    }
    tensor, wanted = sparse("inner name", (2, 4), floats(2), np.array([1, 6]))
    nodes = [
        constant("/layer.0/Constant_output_0", value=from_array(arrays["/layer.0/Constant_output_0"])),
        constant("typed", value=typed({"inner name": arrays["typed"]})[0]),
        *(constant(kind, **{f"value_{kind}": arrays[kind].tolist()}) for kind in ("float", "floats", "int", "ints")),
        constant("sparse", sparse_value=tensor),
        # This node's `value` is a setting, not a tensor of the model.
        helper.make_node("ConstantOfShape", ["ints"], ["filled"], value=from_array(floats(1))),
    ]
    write("constants", graph([], nodes), [*dense(arrays), wanted | {"name": "sparse"}])


def write_subgraphs() -> None:
    arrays = {name: floats(2, 3) for name in ("outer", "body", "then", "else")} | {"flag": np.array(True)}
    then, otherwise = (
        graph(raw({"then": arrays["then"]})),
        graph([], [constant("else", value=from_array(arrays["else"]))]),
    )
    branch = helper.make_node("If", ["flag"], ["chosen"], "branch", then_branch=then, else_branch=otherwise)
    add = helper.make_node("Add", ["outer", "body"], ["sum"], "add")
    loop = helper.make_node("Loop", ["", "flag"], ["out"], body=graph(typed({"body": arrays["body"]}), [branch, add]))
    write("subgraphs", graph(raw({name: arrays[name] for name in ("outer", "flag")}), [loop]), dense(arrays))


def write_strings() -> None:
    arrays = {"before": floats(2), "vocabulary": np.array(["a", "größe"], object), "after": floats(3)}
    body = graph(raw(arrays))
    del arrays["vocabulary"]
    write("string-tensor", body, dense(arrays))


def write_external(case: str, **options: Any) -> None:
    """The bias is under the threshold, so it stays in the model's own file."""
    arrays = {
        "weight": floats(8, 9),
        "quantized": np.tile(sample(np.dtype(ml_dtypes.int4)), 31),
        "bias": floats(2),
    }
    table = {"table": np.arange(-20, 20)}
    nodes = [constant(tensor.name, value=tensor) for tensor in raw(table)]
    options |= {"save_as_external_data": True, "size_threshold": 128, "convert_attribute": True}
    write(case, graph(raw(arrays), nodes), dense(arrays | table), **options)


def main() -> None:
    # onnx does not overwrite external data.
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write_types()
    write_sparse()
    write_constants()
    write_subgraphs()
    write_strings()
    write_external("external-one", location="model.onnx_data")
    write_external("external-many", all_tensors_to_one_file=False)


if __name__ == "__main__":
    main()
