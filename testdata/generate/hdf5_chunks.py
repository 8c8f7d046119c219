# /// script
# requires-python = ">=3.11"
# dependencies = ["h5py>=3.16", "hdf5plugin", "numpy"]
# ///
"""Writes testdata/hdf5/chunks-*, a dataset for each chunk index and filter. The answers are what h5py reads back."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import numpy.typing as npt
from h5py import h5d, h5p, h5s, h5t, h5z

import answers

FOLDER = answers.TESTDATA / "hdf5"
RANDOM = np.random.default_rng(0)
GZIP = {"compression": "gzip", "shuffle": True}
FILTERS: dict[str, Callable[[Any], object]] = {
    "deflate": lambda plist: plist.set_deflate(4),
    "shuffle": lambda plist: plist.set_shuffle(),
    "fletcher32": lambda plist: plist.set_fletcher32(),
    "lzf": lambda plist: plist.set_filter(h5z.FILTER_LZF, h5z.FLAG_OPTIONAL),
}
PLUGINS = {"zstd": hdf5plugin.Zstd(), "lz4": hdf5plugin.LZ4(), "bzip2": hdf5plugin.BZip2(blocksize=1)}

Array = npt.NDArray[Any]


def values(*shape: int, dtype: str = "<i2") -> Array:
    return RANDOM.integers(1, 100, shape).astype(dtype)


def properties(chunk: Sequence[int], filters: Sequence[str] = ()) -> Any:
    plist = h5p.create(h5p.DATASET_CREATE)
    plist.set_chunk(tuple(chunk))
    plist.set_obj_track_times(False)
    for name in filters:
        if name in PLUGINS:
            plist.set_filter(PLUGINS[name].filter_id, h5z.FLAG_OPTIONAL, PLUGINS[name].filter_options)
        else:
            FILTERS[name](plist)
    return plist


def create(file: Any, name: str, data: Array, plist: Any, most: Sequence[int] | None = None) -> None:
    space = h5s.create_simple(data.shape, most and tuple(most))
    h5py.Dataset(h5d.create(file.id, name.encode(), h5t.py_create(data.dtype), space, plist))[...] = data


def indexes(file: Any) -> None:
    """With a new libver, the maximum shape chooses the index."""
    shapes = {"fixed": None, "roomy": (9, 20, 12), "first": (None, 9, 7), "middle": (8, None, 11)}
    for name, most in {**shapes, "last": (7, 12, None), "two": (None, 7, None)}.items():
        for suffix, options in {"": {}, "-gzip": GZIP}.items():
            file.create_dataset(name + suffix, data=values(5, 7, 6), chunks=(2, 3, 4), maxshape=most, **options)
        holes = file.create_dataset(f"{name}-holes", (5, 7, 6), ">f4", chunks=(2, 3, 4), maxshape=most, fillvalue=1.5)
        holes[2:4, 4:, 1] = 7
        file.create_dataset(f"{name}-shrunk", data=values(5, 7, 6), chunks=(2, 3, 4), maxshape=most).resize((3, 4, 5))
    file.create_dataset("single", data=values(5, 7), chunks=(5, 7))
    file.create_dataset("single-gzip", data=values(5, 7), chunks=(5, 7), **GZIP)
    file.create_dataset("unwritten", (5, 7), "<i4", chunks=(2, 2), fillvalue=-3)
    file.create_dataset("empty", (0, 7), "<i4", chunks=(2, 2), maxshape=(None, 7))
    file.create_dataset("deep", data=values(15, 14, dtype="u1"), chunks=(1, 1), maxshape=(None, None))
    early = properties((2, 3))
    early.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    create(file, "implicit", values(5, 7), early, (6, 11))


def large_indexes(file: Any) -> None:
    """Pages, some never written, and a B-tree of three levels."""
    fixed = file.create_dataset("fixed", (2100,), "u1", chunks=(1,), fillvalue=9)
    fixed[1000:1024], fixed[2090:] = values(24), values(10)
    grown = file.create_dataset("extensible", (140_000,), "u1", chunks=(1,), maxshape=(None,), fillvalue=9)
    for start, count in (0, 320), (5000, 3), (131_060, 5), (134_200, 5):
        grown[start : start + count] = values(count)
    # Each dimension widens the records, so that few of them fill a node.
    shape = (10, 10) + (1,) * 29
    file.create_dataset("tree", data=values(*shape, dtype="u1"), chunks=(1,) * 31, maxshape=(None,) * 31)


def filters(file: Any) -> None:
    orders = [*itertools.permutations(["shuffle", "deflate", "fletcher32"]), *((name,) for name in FILTERS)]
    for order in [*orders, ("shuffle", "lzf", "fletcher32"), ("lzf", "shuffle", "deflate")]:
        create(file, "+".join(order), values(9, 21, dtype="<f8"), properties((5, 16), order))
    for dtype in "u1", "<f2", ">f4", "<c16":
        file.create_dataset(
            np.dtype(dtype).name, data=values(7, 9, dtype=dtype), chunks=(3, 5), fletcher32=True, **GZIP
        )
    for byte in 0, 255:
        file.create_dataset(f"sum-of-{byte}", data=np.full(800, byte, "u1"), chunks=(800,), fletcher32=True)
    long = np.tile(values(2000, dtype="u1"), 50)
    file.create_dataset("lzf-long", data=long, chunks=long.shape, compression="lzf")
    file.create_dataset("lzf-skipped", data=RANDOM.integers(0, 256, 99, "u1"), chunks=(50,), compression="lzf")
    masked = file.create_dataset("masked", data=values(12), chunks=(4,), **GZIP)
    masked.id.write_direct_chunk((4,), values(4).tobytes(), filter_mask=0b11)
    masked.id.write_direct_chunk((8,), values(4).tobytes(), filter_mask=0b10)
    # h5py does not wrap the option that leaves edge chunks unfiltered.
    edges = properties((4, 4), ["shuffle", "deflate"])
    if ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(edges.id), 2) < 0:
        raise RuntimeError("H5Pset_chunk_opts failed")
    create(file, "raw-edges", values(8, 10), edges)


def plugins(file: Any) -> None:
    for name in PLUGINS:
        for order in (name,), ("shuffle", name, "fletcher32"), ("fletcher32", name, "shuffle"):
            create(file, "+".join(order), values(9, 21, dtype="<f8"), properties((5, 16), order))
    noise = RANDOM.integers(0, 256, 300, "u1")
    blocks = np.concatenate([np.zeros(300, "u1"), noise, np.ones(333, "u1")])
    file.create_dataset("lz4-blocks", data=blocks, chunks=blocks.shape, **hdf5plugin.LZ4(nbytes=100))
    for name, plugin in PLUGINS.items():
        file.create_dataset(f"{name}-noise", data=noise, chunks=(200,), **plugin)
        file.create_dataset(f"{name}-long", data=np.tile(noise[:7], 20_000), chunks=(140_000,), **plugin)


def write(name: str, libver: str, build: Callable[[Any], None]) -> None:
    path = FOLDER / f"chunks-{name}.h5"
    with h5py.File(path, "w", libver=(libver, "latest")) as file:
        build(file)
    with h5py.File(path) as file:
        tensors = [answers.dense(key, dataset[...]) for key, dataset in file.items()]
    answers.write(path, f"h5py {h5py.__version__}, HDF5 {h5py.version.hdf5_version}", tensors)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write("layout3", "earliest", indexes)
    write("layout4", "v110", indexes)
    write("layout5", "latest", indexes)
    write("large-indexes", "v110", large_indexes)
    write("filters", "v110", filters)
    write("plugins", "v110", plugins)
