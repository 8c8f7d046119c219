"""Writes the known answers that stand beside each fixture as `<case>.expect.json`."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy.typing as npt

TESTDATA = Path(__file__).resolve().parent.parent

Answer = dict[str, Any]


def stored(dtype: str, data: bytes) -> Answer:
    """The answer for bytes that are served as they are."""
    return {"dtype": dtype, "nbytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def part(array: npt.NDArray[Any]) -> Answer:
    """The answer for an array's little-endian, C-order bytes."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return stored(array.dtype.name, array.tobytes(order="C"))


def dense(name: str, array: npt.NDArray[Any]) -> Answer:
    return {"name": name, "layout": "dense", "shape": list(array.shape), **part(array)}


def packed(name: str, dtype: str, shape: Sequence[int], data: bytes) -> Answer:
    """A dense tensor of a type that numpy cannot hold."""
    return {"name": name, "layout": "dense", "shape": list(shape), **stored(dtype, data)}


def with_parts(name: str, layout: str, shape: Sequence[int], parts: Mapping[str, Answer]) -> Answer:
    return {"name": name, "layout": layout, "shape": list(shape), "parts": dict(parts)}


def write(source: Path, origin: str, tensors: Iterable[Answer], **more: object) -> None:
    """Writes the answers for `source`. `more` may give `metadata` and `unreadable`."""
    case = {"source": source.name, "origin": origin, **more}
    lines = ",\n".join(f"  {json.dumps(tensor)}" for tensor in tensors)
    text = f'{json.dumps(case)[:-1]}, "tensors": [\n{lines}\n]}}\n'
    source.with_name(f"{source.stem}.expect.json").write_text(text)
