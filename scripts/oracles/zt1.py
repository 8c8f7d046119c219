"""Prints what ztensor 1.x reads from a .zt file.

That library refuses version 1.0 and complex tensors, and ignores the byte order of version 0.1.
Such files need an expect file.
"""

import json
import sys
from typing import Any

import ztensor

from answers import Answer, dense, packed, part, with_parts


def answer(reader: Any, name: str) -> Answer:
    tensor = reader.read(name)
    if tensor.format == "dense":
        data = tensor.components["data"].reshape(tensor.shape)
        if (tensor.type or "").startswith("f8_"):  # loaded as uint8
            return packed(name, tensor.type.replace("f8_", "float8_"), tensor.shape, data.tobytes())
        return dense(name, data)
    return with_parts(name, tensor.format, tensor.shape, {key: part(data) for key, data in tensor.components.items()})


if __name__ == "__main__":
    with ztensor.Reader(sys.argv[1]) as model:
        json.dump({"tensors": [answer(model, name) for name in model]}, sys.stdout)
