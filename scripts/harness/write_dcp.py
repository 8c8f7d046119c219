"""Writes a safetensors file as the PyTorch Distributed Checkpoint that many ranks would save.

usage: python -m harness.write_dcp SOURCE FOLDER RANKS AXIS

torch.save would take minutes for a million pieces, so it writes one zip for each shape, and the rest are
that zip with other data and its CRC. Each run first has PyTorch load a small checkpoint made in that way.
"""

import functools
import io
import pickle
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.distributed.checkpoint import metadata
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.state_dict_loader import load


@functools.cache
def _template(dtype: torch.dtype, shape: torch.Size) -> tuple[bytes, list[bytes]]:
    """A zip's bytes before its data, and those after it, cut wherever the data's CRC stands."""
    data = torch.randint(256, (shape.numel() * dtype.itemsize,), dtype=torch.uint8)
    saved = io.BytesIO()
    torch.save(data.view(dtype).reshape(shape), saved)
    whole, start = saved.getvalue(), zipfile.ZipFile(saved).getinfo("archive/data/0").header_offset
    start += 30 + sum(int.from_bytes(whole[at : at + 2], "little") for at in (start + 26, start + 28))
    return whole[:start], whole[start + len(data) :].split(_crc(data.numpy().tobytes()))


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _zip(piece: torch.Tensor) -> bytes:
    head, tails = _template(piece.dtype, piece.shape)
    data: bytes = piece.contiguous().view(torch.uint8).numpy().tobytes()
    return head + data + _crc(data).join(tails)


def write(tensors: Mapping[str, torch.Tensor], folder: Path, ranks: int, axis: int) -> None:
    """Cuts each tensor along `axis`, or its last, into a piece for each rank."""
    folder.mkdir(exist_ok=True)
    about = {
        name: metadata.TensorStorageMetadata(metadata.TensorProperties(whole.dtype), whole.shape, [])
        for name, whole in tensors.items()
    }
    storage_data = {}
    for rank in range(ranks):
        path = f"__{rank}_0.distcp"
        with (folder / path).open("wb") as file:
            for name, whole in tensors.items():
                along = min(axis, whole.ndim - 1)
                start, end = (whole.shape[along] * n // ranks for n in (rank, rank + 1))
                piece = whole.narrow(along, start, end - start)
                offsets = [start * (n == along) for n in range(whole.ndim)]
                about[name].chunks.append(metadata.ChunkStorageMetadata(torch.Size(offsets), piece.shape))
                # Each rank sends its own copy of a name, so the pickle has it again each time.
                key = metadata.MetadataIndex(name.encode().decode(), offsets, rank)
                storage_data[key] = _StorageInfo(path, file.tell(), file.write(_zip(piece)))
    (folder / ".metadata").write_bytes(
        pickle.dumps(metadata.Metadata({**about}, storage_data=storage_data, version="1.0.0"))
    )


def _check(axis: int) -> None:
    want = {"a": torch.randn(7, 5).bfloat16(), "b": torch.randn(6)}
    got = {name: torch.zeros_like(whole) for name, whole in want.items()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write(want, Path(folder), 3, axis)
        load(got, checkpoint_id=folder, no_dist=True)
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    if damaged := zipfile.ZipFile(io.BytesIO(_zip(want["a"]))).testzip():
        sys.exit(f"{damaged} has the wrong CRC")


if __name__ == "__main__":
    source, folder, ranks, axis = sys.argv[1:]
    _check(int(axis))
    write(load_file(source), Path(folder), int(ranks), int(axis))
