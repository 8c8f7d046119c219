"""Prints what ztensor 1.x reads from a .zt file."""

import json
import sys
from typing import Any

import ztensor

from answers import Answer, dense, part, with_parts


def answer(reader: Any, name: str) -> Answer:
    tensor = reader.read(name)
    if tensor.format == "dense":
        return dense(name, tensor.components["data"].reshape(tensor.shape))
    return with_parts(name, tensor.format, tensor.shape, {key: part(data) for key, data in tensor.components.items()})


if __name__ == "__main__":
    with ztensor.Reader(sys.argv[1]) as model:
        json.dump({"tensors": [answer(model, name) for name in model]}, sys.stdout)
