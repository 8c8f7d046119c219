# /// script
# requires-python = ">=3.11"
# dependencies = ["flax==0.12.8", "orbax-checkpoint==0.12.13", "tensorstore==0.1.87", "jax==0.10.2"]
# ///
"""Writes testdata/flax and testdata/orbax. The answers are what each library reads back.

Layouts that today's Orbax reads but does not write are written by TensorStore, which Orbax stores with.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts
from flax import serialization
from orbax.checkpoint import msgpack_utils

import answers

FLAX, ORBAX = answers.TESTDATA / "flax", answers.TESTDATA / "orbax"
RANDOM = np.random.default_rng(0)
PACKED_BITS = {"int4": 4, "int2": 2, "float4_e2m1fn": 4}
ZSTD = {"id": "zstd", "level": 1}


def values(dtype: Any, *shape: int) -> Any:
    bound = 2 if dtype == "int2" else 7
    return RANDOM.uniform(-bound, bound, shape).astype(dtype)


def leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in jax.tree.leaves_with_path(tree):
        yield jax.tree_util.keystr(path, simple=True, separator="."), leaf


def answer(name: str, leaf: Any) -> answers.Answer:
    array = np.asarray(leaf)
    if bits := PACKED_BITS.get(array.dtype.name):
        stream = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
        return answers.packed(name, array.dtype.name, array.shape, np.packbits(stream, bitorder="little").tobytes())
    return answers.dense(name, array)


def write_answers(path: Path, origin: str, tree: Any, numbers_count: bool = False, **more: object) -> None:
    kinds = (np.ndarray, np.generic, jax.Array, *((int, float) if numbers_count else ()))
    answers.write(path, origin, [answer(name, leaf) for name, leaf in leaves(tree) if isinstance(leaf, kinds)], **more)


def flax_case(name: str, tree: Any, **more: object) -> None:
    path = FLAX / f"{name}.msgpack"
    path.write_bytes(serialization.msgpack_serialize(tree))
    write_answers(path, "flax 0.12.8", serialization.msgpack_restore(path.read_bytes()), False, **more)


def flax_cases() -> None:
    tree = {
        "layers": [{"kernel": values(ml_dtypes.bfloat16, 5, 3), "units": 3}, {"kernel": values("f4", 3, 2)}],
        "types": {name: values(name, 3, 3) for name in ("bool", "int4", "int2", "float4_e2m1fn", "complex64")},
        "count": np.int32(7),
        "empty": values("f2", 2, 0),
        "name": "tiny",
        "step": 300,
        "root": 1j,
    }
    flax_case("tree", tree, metadata={"name": "tiny", "step": 300})
    serialization.MAX_CHUNK_SIZE = 20  # over ten chunks, whose keys are not in order as text
    flax_case("chunked", {"w": values("f4", 9, 7), "q": values("int4", 5, 9), "b": values("f2", 3)})


def restored(path: Path) -> Any:
    return ocp.PyTreeCheckpointer().restore(path)


def orbax_case(name: str, tree: Any, **options: bool) -> Path:
    path = ORBAX / name
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, tree)
    metadata = {"name": tree["name"]} if "name" in tree else {}
    write_answers(path, f"orbax-checkpoint 0.12.13, {options}", restored(path), True, metadata=metadata)
    return path


def sharded(array: Any, *axes: str | None) -> Any:
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    return jax.device_put(array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


def write_tree(path: Path, names: list[str], **fields: bool) -> None:
    """Writes a _METADATA that lets chunks be absent, as Orbax did at first."""
    leaf = {"value_type": "np.ndarray", "skip_deserialize": False}
    tree = {str((n,)): {"key_metadata": [{"key": n, "key_type": 2}], "value_metadata": leaf} for n in names}
    (path / "_METADATA").write_text(json.dumps({"tree_metadata": tree, **fields}))


def tensorstore_case(name: str, driver: str, arrays: dict[str, dict[str, Any]]) -> None:
    """Writes a deep tree of several versions. The first rows of each array stay unwritten."""
    path = ORBAX / name
    config = {"max_inline_value_bytes": 40, "max_decoded_node_bytes": 300}
    with tempfile.TemporaryDirectory() as plain:
        for key, metadata in arrays.items():
            array = ts.open({"driver": driver, "kvstore": f"file://{plain}/{key}", "metadata": metadata}, create=True)
            array.result()[4:] = values(array.result().dtype.numpy_dtype, *array.result()[4:].shape)
        source = ts.KvStore.open(f"file://{plain}/").result()
        store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{path}/", "config": config}).result()
        for half in 0, 1:
            with ts.Transaction(atomic=True) as transaction:
                for key in sorted(source.list().result())[half::2]:
                    store.with_transaction(transaction)[key] = source[key]
    write_tree(path, list(arrays), use_zarr3=driver == "zarr3")
    write_answers(path, "tensorstore 0.1.87, read by orbax-checkpoint 0.12.13", restored(path))


def zarr2(dtype: str, chunks: list[int], **more: object) -> dict[str, Any]:
    return {"shape": [9, 7], "chunks": chunks, "dtype": dtype, "compressor": ZSTD, **more}


def zarr3(dtype: str, codecs: list[Any], **more: object) -> dict[str, Any]:
    grid = {"name": "regular", "configuration": {"chunk_shape": [6, 4]}}
    return {"shape": [9, 7], "chunk_grid": grid, "data_type": dtype, "codecs": codecs, **more}


def layout_cases() -> None:
    arrays = {
        "edges": zarr2("<f4", [4, 3], fill_value="NaN"),
        "rows": zarr2("<i2", [4, 7], compressor=None, fill_value=-3, dimension_separator="/"),
        "fortran": zarr2(">f8", [4, 5], order="F", fill_value=0.1),
        "half": zarr2("bfloat16", [4, 7], fill_value=1.5),
        "nibbles": zarr2("int4", [4, 3]),
    }
    tensorstore_case("layouts2", "zarr", arrays)
    little, big = ({"name": "bytes", "configuration": {"endian": endian}} for endian in ("little", "big"))

    def shard(*codecs: Any, **more: object) -> list[Any]:
        return [{"name": "sharding_indexed", "configuration": {"chunk_shape": [2, 2], "codecs": codecs, **more}}]

    arrays = {
        "shards": zarr3("float16", shard(little, "zstd"), fill_value="-Infinity"),
        "index_first": zarr3("int32", shard(big, index_location="start", index_codecs=[little])),
        "unsharded": zarr3("complex64", [big, "zstd"], chunk_key_encoding={"name": "v2"}),
    }
    tensorstore_case("layouts3", "zarr3", arrays)


def aggregate_case() -> None:
    """The layout of Orbax 0.2: no _METADATA, and a tree in MessagePack that holds the small values."""
    path = ORBAX / "aggregate"
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False)).save(path, {"dense": {"kernel": values("f4", 4, 3)}})
    (path / "_METADATA").unlink()
    tree = {"dense": {"kernel": "PLACEHOLDER://dense.kernel", "bias": values("f4", 3)}, "name": "old", "step": 5}
    (path / "checkpoint").write_bytes(msgpack_utils.msgpack_serialize(tree))
    write_answers(path, "orbax-checkpoint 0.12.13, in an older layout", restored(path), metadata={"name": "old"})


def orbax_cases() -> None:
    arrays = {"tiles": sharded(values(ml_dtypes.bfloat16, 6, 4), "x", "y"), "whole": values("f4", 20, 20)}
    others = {"mlp/~/linear": [values("int4", 3, 3), None], "step": 300, "name": "tiny", "nothing": {}}
    orbax_case("default", arrays | others)
    orbax_case("zarr3", arrays | others, use_zarr3=True)
    orbax_case("plain", arrays | {"name": "tiny"}, use_ocdbt=False, use_compression=False)
    orbax_case("plain3", {"tiles": arrays["tiles"], "step": 300}, use_ocdbt=False, use_zarr3=True)
    layout_cases()
    aggregate_case()
    for unread in "_CHECKPOINT_METADATA", "commit_success.txt", "_sharding", "process_0":
        for file in ORBAX.rglob(unread):
            file.unlink()


if __name__ == "__main__":
    for folder in FLAX, ORBAX:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    flax_cases()
    orbax_cases()
