"""Reads one tensor, or a part of it, into a new array."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _memory
from ._client import Client
from ._errors import Error

# The names that safetensors' `get_dtype` gives.
SAFETENSORS_NAMES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "complex64": "C64",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}

# The types that numpy lacks, each with an integer type of its size.
_INTEGER_STAND_INS = {"bfloat16": "int16"} | {name: "int8" for name in SAFETENSORS_NAMES if name.startswith("float8")}

_MAX_GAP = 256 << 10  # unwanted bytes between two rows that cost less to read than another request does
_MAX_SCRATCH = 8 << 20  # bytes that are read at a time in order to pick some of them


class TensorSlice:
    """A tensor that has not been read yet, as `Model.get_slice` returns it.

    Index it as you would an array: with integers, slices, `...` and `None`, or with a list of rows in the first place.
    That reads only the rows that are needed, and gives a new array. `[...]` reads all of it.
    """

    def __init__(
        self, client: Client, path: str, dtype: str, shape: Sequence[int], framework: str, offset: int | None = None
    ) -> None:
        """The elements lie in the file at `path`, from `offset` on, or else at its end."""
        self._client = client
        self._path = path
        self._dtype_name = dtype
        self._shape = tuple(shape)
        self._framework = framework
        self._offset = offset

    @classmethod
    def _from_index(cls, client: Client, entry: dict[str, Any], framework: str) -> "TensorSlice":
        """Finds the values of an entry of `__index__.json`.

        The npy view has every tensor that has values, and gives the reason for any other. It widens what numpy
        lacks to float32, which for the types of ml_dtypes is needless.
        """
        path, dtype, shape = entry["path"], entry["dtype"], entry["shape"]
        if "error" in entry:
            raise Error(f"{entry['name']!r}: {entry['error']}")
        if "npy" not in entry:
            return cls(client, f".tensorfs/npy/{path}.npy", dtype, shape, framework)
        is_plain = entry["layout"] == "dense" and "scaled_by" not in entry.get("attributes", ())
        if is_plain and dtype in SAFETENSORS_NAMES:
            return cls(client, f"{path}.bin", dtype, shape, framework, offset=0)
        return cls(client, entry["npy"], "float32", shape, framework)

    def get_shape(self) -> list[int]:
        """The shape of the whole tensor."""
        return list(self._shape)

    def get_dtype(self) -> str:
        """The type of the arrays that indexing gives, as safetensors spells it: "F32", "BF16" and so on."""
        return SAFETENSORS_NAMES.get(self._dtype_name, self._dtype_name)

    def __repr__(self) -> str:
        return f"<tensorfs.TensorSlice {self._dtype_name} {list(self._shape)}>"

    def __getitem__(self, key: Any) -> Any:
        self._client.check_open()
        if self._dtype_name not in SAFETENSORS_NAMES:
            self._client.size(self._path)  # raises if the type is unknown, before numpy can misread its name
        if key is ...:
            array = self._read_whole()
        else:
            axes, shape = _select(key, self._shape)
            array = self._allocate([len(indices) for indices in axes])
            if array.nbytes:
                self._read_selection(array, self._start(array.itemsize), axes, self._shape)
            array = array.reshape(shape)
        return self._to_torch(array) if self._framework == "pt" else self._to_numpy(array)

    def _to_numpy(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        if self._dtype_name not in _INTEGER_STAND_INS:
            return array
        import ml_dtypes  # only now, since importing it can take longer than reading a small model

        dtype: type[np.generic] = getattr(ml_dtypes, self._dtype_name)
        return array.view(dtype)

    def _to_torch(self, array: npt.NDArray[Any]) -> Any:
        import torch

        dtype = getattr(torch, self._dtype_name, None)
        if not isinstance(dtype, torch.dtype):
            raise Error(f'{self._path}: torch has no type {self._dtype_name}; open the model with framework="np"')
        tensor = torch.from_numpy(array)
        return tensor.view(dtype) if self._dtype_name in _INTEGER_STAND_INS else tensor

    def _allocate(self, shape: Sequence[int]) -> npt.NDArray[Any]:
        dtype = _INTEGER_STAND_INS.get(self._dtype_name, self._dtype_name)
        try:
            return _memory.empty(shape, dtype)  # also for torch, since torch.empty asks for no huge pages
        except (MemoryError, TypeError, ValueError) as error:
            raise Error(f"{self._path}: cannot make an array of {self._dtype_name} {list(shape)}: {error}") from error

    def _start(self, itemsize: int) -> int:
        if self._offset is None:
            self._offset = self._client.size(self._path) - math.prod(self._shape) * itemsize
        return self._offset

    def _read_whole(self) -> npt.NDArray[Any]:
        array = self._allocate(self._shape)
        if array.nbytes and self._offset is None:
            self._client.read_into(_bytes_of(array), self._path, f"-{array.nbytes}")
        elif array.nbytes:
            self._read_range(array, self._start(array.itemsize))
        return array

    def _read_range(self, out: npt.NDArray[Any], offset: int) -> None:
        self._client.read_into(_bytes_of(out), self._path, f"{offset}-{offset + out.nbytes - 1}")

    def _read_selection(
        self, out: npt.NDArray[Any], offset: int, axes: Sequence[Sequence[int]], shape: tuple[int, ...]
    ) -> None:
        """Fills `out` with the chosen indices of each axis, from the array of `shape` that starts at `offset`."""
        if not axes:
            self._read_range(out, offset)
            return
        rows, inner_axes, row_shape = axes[0], axes[1:], shape[1:]
        row_bytes = math.prod(row_shape) * out.itemsize
        are_rows_whole = all(indices == range(size) for indices, size in zip(inner_axes, row_shape, strict=True))
        if isinstance(rows, range) and rows.step == 1 and are_rows_whole:
            self._read_range(out, offset + rows.start * row_bytes)
        elif not isinstance(rows, range) or len(rows) == 1 or abs(rows.step) * row_bytes > _MAX_GAP:
            for i, row in enumerate(rows):
                self._read_selection(out[i, ...], offset + row * row_bytes, inner_axes, row_shape)
        else:
            picks = (slice(None, None, rows.step), *map(_as_slice, inner_axes))
            batch_size = _MAX_SCRATCH // (abs(rows.step) * row_bytes)
            for i in range(0, len(rows), batch_size):
                batch = rows[i : i + batch_size]
                first, last = sorted((batch[0], batch[-1]))
                scratch = self._allocate((last - first + 1, *row_shape))
                self._read_range(scratch, offset + first * row_bytes)
                out[i : i + batch_size] = scratch[picks]


def _select(key: Any, shape: tuple[int, ...]) -> tuple[list[Sequence[int]], list[int]]:
    """Returns the indices that a key chooses along each axis, and the shape of the result."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, item in enumerate(items) if item is ...]
    unnamed = len(shape) - sum(item is not None and item is not ... for item in items)
    if unnamed < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * unnamed

    axes: list[Sequence[int]] = []
    result_shape = []
    for position, item in enumerate(items):
        if item is None:
            result_shape.append(1)
            continue
        size = shape[len(axes)]
        if isinstance(item, slice):
            axes.append(range(size)[item])
            result_shape.append(len(axes[-1]))
        elif position == 0 and np.ndim(item) == 1:
            axes.append([_check_index(row, size) for row in np.asarray(item).tolist()])
            result_shape.append(len(axes[-1]))
        else:
            index = _check_index(item, size)
            axes.append(range(index, index + 1))
    return axes, result_shape


def _check_index(item: Any, size: int) -> int:
    # numpy would take a bool for a mask.
    if np.ndim(item) or np.asarray(item).dtype.kind not in "iu":
        raise IndexError("index a slice with integers, slices, ... and None, or a list of rows in the first place")
    index = operator.index(item)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for an axis of size {size}")
    return index % size


def _as_slice(indices: Sequence[int]) -> slice:
    assert isinstance(indices, range)  # only the first axis takes a list
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)


def _bytes_of(array: npt.NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
