"""Prints what `safetensors` reads from a file, a shard index or a folder."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from safetensors import deserialize

from answers import Answer, packed

DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def tensors(path: Path) -> Iterator[Answer]:
    if path.is_dir():
        for file in sorted(path.glob("*.safetensors.index.json")) or sorted(path.glob("*.safetensors")):
            yield from tensors(file)
    elif path.suffix == ".json":
        shard_of = json.loads(path.read_bytes())["weight_map"]
        for shard in sorted(set(shard_of.values())):
            yield from (t for t in tensors(path.parent / shard) if shard_of.get(t["name"], shard) == shard)
    else:
        # Unlike the numpy loader, deserialize takes every dtype.
        for name, tensor in deserialize(path.read_bytes()):
            yield packed(name, DTYPES[tensor["dtype"]], tensor["shape"], tensor["data"])


if __name__ == "__main__":
    json.dump({"tensors": list(tensors(Path(sys.argv[1])))}, sys.stdout)
