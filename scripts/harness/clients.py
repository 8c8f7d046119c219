"""Reads a mount the way users do, and compares what they get with known answers."""

import errno
import hashlib
import math
import os
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (gives numpy the names bfloat16 and float8_*)
import numpy as np
import numpy.typing as npt

from answers import Answer
from harness import CheckError, same
from harness.mount import index, read_json

Array = npt.NDArray[Any]

_DD = ("bs=4099", "status=none")  # blocks that straddle pages


def sha256(data: bytes | Array) -> str:
    return hashlib.sha256(data if isinstance(data, bytes) else data.reshape(-1).view(np.uint8).data).hexdigest()


def check_tree(root: Path, case: Answer) -> None:
    """Checks a whole mount against `case`, which has the schema of an expect file."""
    entries = index(root)
    wanted = {tensor["name"]: tensor for tensor in case["tensors"]}
    same("missing tensors", sorted(wanted.keys() - entries.keys()), [])
    same("extra tensors", sorted(n for n, entry in entries.items() if n not in wanted and "error" not in entry), [])
    _check_listing(root, entries)
    for name, want in wanted.items():
        if name in case.get("unreadable", ()):
            _check_unreadable(root, entries[name])
        elif name not in case.get("invalid", ()):
            _check_tensor(root, entries[name], want)
    metadata = read_json(root / "__metadata__.json")
    for key, value in case.get("metadata", {}).items():
        same(f"metadata {key!r}", metadata.get(key), value)
    print(f"  {len(wanted)} tensors as expected through numpy, ls, cat and dd")


def _output(*command: str | Path) -> bytes:
    return subprocess.check_output(command, timeout=600)


def _parts(tensor: Answer) -> dict[str, Answer]:
    """A dense tensor counts as its own only part."""
    parts: dict[str, Answer] = tensor.get("parts", {"": tensor})
    return parts


def _check_listing(root: Path, entries: dict[str, Answer]) -> None:
    files = {"__index__.json", "__metadata__.json"}
    for entry in entries.values():
        files.add(f"{entry['path']}.json")
        files.update(f"{part['path']}.{kind}" for part in _parts(entry).values() for kind in ("bin", "json"))
    folders: dict[Path, set[str]] = {}
    for file in map(Path, files):
        for path in (file, *file.parents[:-1]):
            folders.setdefault(path.parent, set()).add(path.name)
    for folder, names in folders.items():
        listed = os.fsdecode(_output("ls", "-A", "--quoting-style=literal", root / folder)).split("\n")[:-1]
        same(f"ls {folder}: missing or extra", sorted(names ^ set(listed)), [])
        same(f"ls {folder}: entries", len(listed), len(names))


def _check_unreadable(root: Path, entry: Answer) -> None:
    for part in _parts(entry).values():
        try:
            (root / f"{part['path']}.bin").open("rb").close()
        except OSError as error:
            return same(f"errno of {entry['name']!r}", error.errno, errno.EIO)
    raise CheckError(f"{entry['name']!r} opens, but must fail")


def _check_tensor(root: Path, entry: Answer, want: Answer) -> None:
    name = repr(want["name"])
    sidecar = read_json(root / f"{entry['path']}.json")
    for key in ("name", "layout", "shape"):
        same(f"{key} of {name}", sidecar[key], want[key])
    same(f"numel of {name}", sidecar["numel"], math.prod(want["shape"]))
    same(f"parts of {name}", sorted(_parts(entry)), sorted(_parts(want)))
    for part, answer in _parts(want).items():
        _check_data(root, _parts(entry)[part]["path"], answer)


def _check_data(root: Path, path: str, want: Answer) -> None:
    file, size = root / f"{path}.bin", want["nbytes"]
    name = repr(f"{path}.bin")
    sidecar = read_json(root / f"{path}.json")
    for key in ("dtype", "nbytes"):
        same(f"{key} of {name}", sidecar[key], want[key])
    same(f"size of {name} in ls -l", int(_output("ls", "-n", file).split()[4]), size)

    # numpy can only take packed and unknown types as bytes.
    typed = "block" not in sidecar and sidecar["dtype"] in np.sctypeDict
    dtype, shape = (sidecar["dtype"], tuple(sidecar["shape"])) if typed else ("uint8", (size,))
    array = np.fromfile(file, dtype, count=math.prod(shape))
    same(f"np.fromfile of {name}", sha256(array), want["sha256"])

    start, length = size // 3, size // 2
    middle = _output("dd", f"if={file}", f"skip={start}", f"count={length}", "iflag=skip_bytes,count_bytes", *_DD)
    same(f"dd of {name} from {start}", sha256(middle), sha256(array.view(np.uint8)[start : start + length]))
    same(f"dd of {name}", sha256(_output("dd", f"if={file}", *_DD)), want["sha256"])
    same(f"cat of {name}", sha256(_output("cat", file)), want["sha256"])
    if size:  # numpy maps no empty file
        same(f"np.memmap of {name}", sha256(np.memmap(file, dtype, mode="r", shape=shape)), want["sha256"])
