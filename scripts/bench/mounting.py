"""Rows that measure what mounting a 1 GiB file costs. A format needs only a writer, listed in JOBS."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import h5py
import numpy as np
import onnx

import answers
from bench import memory, pagecache, results
from harness import WORK, models
from harness.cli import Job
from harness.clients import Array
from harness.environment import run_module
from harness.mount import mounted
from oracles import expected

Tensors = Iterator[tuple[str, Array]]
Writer = Callable[[Tensors, Path], None]

_COUNT, _SHAPE = 256, (1024, 1024)  # of float32 tensors
_READ_LIMIT_PERCENT = 1
_MEMORY_LIMIT_MIB = 64


def _onnx(tensors: Tensors, path: Path) -> None:
    model = onnx.helper.make_model(onnx.GraphProto(name="chain"))
    for n, (name, array) in enumerate(tensors):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        model.graph.node.append(onnx.helper.make_node("MatMul", [f"x{n}", name], [f"x{n + 1}"], f"/layers.{n}/MatMul"))
    onnx.save(model, path, "protobuf")


def _npz(tensors: Tensors, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **dict(tensors))


def _npz_deflated(tensors: Tensors, path: Path) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **dict(tensors))


def _gguf(tensors: Tensors, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name, array in tensors:
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _torch(tensors: Tensors, path: Path, container: str = "zip") -> None:
    with tempfile.NamedTemporaryFile() as arrays:
        _npz(tensors, Path(arrays.name))
        run_module("frameworks", "harness.npz_to_torch", arrays.name, path, container)


def _torch_legacy(tensors: Tensors, path: Path) -> None:
    _torch(tensors, path, "legacy")


def _hdf5(tensors: Tensors, path: Path, chunks: bool | None = None) -> None:
    with h5py.File(path, "w") as file:
        for name, array in tensors:
            file.create_dataset(name, data=array, chunks=chunks)


def _hdf5_chunked(tensors: Tensors, path: Path) -> None:
    _hdf5(tensors, path, chunks=True)


def _row(writer: Writer, extension: str) -> Job:
    """The row that is named after a writer."""
    name = writer.__name__.removeprefix("_")

    def row() -> None:
        _measure(_model(f"mounting-{name}.{extension}", writer))

    row.__name__ = f"mounting_{name}"
    row.__doc__ = f"the share of a cold 1 GiB .{extension} file that mounting reads, and peak RssAnon"
    return row


def _model(name: str, writer: Writer) -> Path:
    wanted = []

    def tensors() -> Tensors:
        random = np.random.default_rng(0)
        for key in (f"layers.{n}.weight" for n in range(_COUNT)):
            array = random.random(_SHAPE, np.float32)
            wanted.append(answers.dense(key, array))
            yield key, array
        answers.write(WORK / name, "numpy", wanted)

    return models.kept(name, lambda path: writer(tensors(), path))


def _measure(model: Path) -> None:
    tensors = expected(model)["tensors"]
    pagecache.evict(model)
    with mounted(model) as root:
        share = pagecache.share(model)
        results.limit("share of the file that mounting reads", 100 * share, _READ_LIMIT_PERCENT, "%")
        # The kernel keeps no peak of RssAnon, but that of all resident memory bounds it.
        print(f"  peak RSS while mounting, files included: {memory.mebibytes(memory.server(root), 'VmHWM'):.1f} MiB")
        memory.read_all(root, tensors, _MEMORY_LIMIT_MIB)
        print(f"  {pagecache.share(model):.1%} of the file is cached afterwards")


JOBS = (
    _row(_onnx, "onnx"),
    _row(_npz, "npz"),
    _row(_npz_deflated, "npz"),
    _row(_gguf, "gguf"),
    _row(_torch, "pt"),
    _row(_torch_legacy, "pt"),
    _row(_hdf5, "h5"),
    _row(_hdf5_chunked, "h5"),
)
