"""Prints what the `gguf` package reads from a file, or from all the parts of a split model.

The package flattens nested arrays, so those are left out, as are values that JSON cannot hold.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFEndian, GGUFReader, ReaderField, ReaderTensor

import answers


def parts(path: Path) -> list[GGUFReader]:
    given = GGUFReader(path)
    count = given.fields["split.count"].contents() if "split.count" in given.fields else 1
    if count <= 1:
        return [given]
    names = (re.sub(r"-\d{5}(?=-of-\d{5})", f"-{number:05}", path.name) for number in range(1, count + 1))
    return [GGUFReader(path.with_name(name)) for name in names]


def answer(tensor: ReaderTensor, order: GGUFEndian) -> answers.Answer:
    shape = tensor.shape.tolist()[::-1]
    if tensor.tensor_type == GGMLQuantizationType.BF16:  # the package gives its bytes
        bits = tensor.data.view(">u2" if order == GGUFEndian.BIG else "<u2").astype("<u2")
        return answers.packed(tensor.name, "bfloat16", shape, bits.tobytes())
    if tensor.data.dtype == np.uint8:
        return answers.packed(tensor.name, tensor.tensor_type.name.lower(), shape, tensor.data.tobytes())
    return answers.dense(tensor.name, tensor.data)


def is_plain(field: ReaderField) -> bool:
    if field.name.startswith("GGUF.") or len(field.types) > 2:
        return False
    return all(np.isfinite(part).all() for part in field.parts if part.dtype.kind == "f")


if __name__ == "__main__":
    readers = parts(Path(sys.argv[1]))
    tensors = [answer(tensor, reader.endianess) for reader in readers for tensor in reader.tensors]
    metadata = {key: field.contents() for key, field in readers[0].fields.items() if is_plain(field)}
    json.dump({"tensors": tensors, "metadata": metadata}, sys.stdout)
