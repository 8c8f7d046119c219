"""Prints what ztensor 2.x reads from a .zt file and its shards."""

import json
import sys
from typing import Any

import ztensor

from answers import Answer, packed, stored, with_parts

KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
LOGICAL = {
    "f4_e2m1": "float4_e2m1fn",
    "f8_e8m0": "float8_e8m0fnu",
    **{f"f8_{form}": f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}


def dtype(part: Any) -> str:
    logical: str | None = part.logical
    if logical is not None:
        return LOGICAL.get(logical, logical)
    kind = part.dtype.rstrip("0123456789")
    return f"{KINDS[kind]}{part.dtype.removeprefix(kind)}"


def answer(tensor: Any) -> Answer:
    if tensor.layout == "dense":
        return packed(tensor.name, dtype(tensor), tensor.shape, tensor.tobytes())
    layout = tensor.layout.removeprefix("zt.").removesuffix("/1")
    if layout.startswith("gguf."):
        return packed(tensor.name, layout.removeprefix("gguf."), tensor.shape, tensor.tobytes())
    parts = {name: stored(dtype(tensor[name]), tensor[name].tobytes()) for name in tensor.parts}
    return with_parts(tensor.name, layout, tensor.shape, parts)


if __name__ == "__main__":
    with ztensor.open(sys.argv[1]) as model:
        json.dump({"tensors": [answer(tensor) for tensor in model.values()]}, sys.stdout)
