"""Prints what `np.load` reads from a .npy file or a .npz archive. It leaves out an archive's arrays of objects."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from answers import Answer, dense, packed


def answer(name: str, array: npt.NDArray[Any] | bytes) -> Answer:
    if isinstance(array, bytes):
        return packed(name, "uint8", [len(array)], array)
    if array.dtype.kind == "V":  # as plain void, a copy keeps the padding between fields
        array = array.view(f"V{array.itemsize}")
    if array.dtype.kind in "SUVMm" or array.dtype.char in "gG":
        return {**dense(name, array), "dtype": array.dtype.newbyteorder("<").str}
    return dense(name, array)


def tensors(path: Path) -> Iterator[Answer]:
    with path.open("rb") as file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            yield answer(path.stem, loaded)
            more = iter(lambda: file.peek(1), b"")
            yield from (answer(f"{path.stem}.{n}", np.load(file)) for n, _ in enumerate(more, 1))
            return
        for name in loaded.files:
            try:
                yield answer(name, loaded[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise


if __name__ == "__main__":
    json.dump({"tensors": list(tensors(Path(sys.argv[1])))}, sys.stdout)
