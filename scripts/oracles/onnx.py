"""Prints what `onnx` reads from a model: initializers and Constant nodes, in subgraphs too, but no strings.

It leaves out functions and training graphs. The library refuses external data behind a symlink.
"""

import json
import sys
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import GraphProto, SparseTensorProto, TensorProto
from onnx.helper import get_attribute_value
from onnx.numpy_helper import from_array, to_array

from answers import Answer, stored, with_parts

PLAIN_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def values(graph: GraphProto) -> Iterator[tuple[str, TensorProto | SparseTensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    yield from ((tensor.values.name, tensor) for tensor in graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            for subgraph in (attribute.g, *attribute.graphs):
                yield from values(subgraph)
            if node.op_type != "Constant" or node.domain not in ("", "ai.onnx"):
                continue
            value = get_attribute_value(attribute)
            if attribute.name in PLAIN_CONSTANTS:
                yield node.output[0], from_array(np.array(value, PLAIN_CONSTANTS[attribute.name]))
            elif attribute.name in ("value", "sparse_value"):
                yield node.output[0], value


def data(tensor: TensorProto) -> Answer:
    """to_array unpacks the types of under a byte, and from_array packs them again."""
    array = to_array(tensor)
    return stored(array.dtype.name, from_array(array).raw_data)


def tensors(graph: GraphProto) -> Iterator[Answer]:
    for name, value in values(graph):
        if isinstance(value, TensorProto):
            if value.data_type != TensorProto.STRING:
                yield {"name": name, "layout": "dense", "shape": list(value.dims), **data(value)}
        elif value.values.data_type != TensorProto.STRING:
            parts = {"values": data(value.values), "indices": data(value.indices)}
            yield with_parts(name, "sparse_coo", value.dims, parts)


if __name__ == "__main__":
    model = onnx.load(sys.argv[1])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    json.dump({"tensors": list(tensors(model.graph)), "metadata": metadata}, sys.stdout)
