# /// script
# requires-python = ">=3.11"
# dependencies = ["tensorflow-cpu==2.22.0"]
# ///
"""Writes testdata/tensorflow/: bundles with every type, slices, steps, and a SavedModel."""

import shutil
import struct
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import tensorflow as tf
from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

import answers

Arrays = dict[str, npt.NDArray[Any]]
OUT = answers.TESTDATA / "tensorflow"
ORIGIN = f"tensorflow-cpu {tf.__version__}"
RANDOM = np.random.default_rng(0)
PLAIN = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"


def values(dtype: str, *shape: int) -> npt.NDArray[Any]:
    numbers = np.asarray(RANDOM.uniform(0, 120, shape))
    if dtype == "bool":
        return np.asarray(numbers > 60)
    return np.asarray(numbers * (1 - 2j) if "complex" in dtype else numbers).astype(getattr(ml_dtypes, dtype, dtype))


def answer(source: Path, how: str, arrays: Arrays) -> None:
    answers.write(source, f"{ORIGIN}, {how}", [answers.dense(name, array) for name, array in arrays.items()])


def read_back(prefix: Path) -> Arrays:
    reader = tf.train.load_checkpoint(str(prefix))
    types = reader.get_variable_to_dtype_map()
    return {name: np.asarray(reader.get_tensor(name)) for name in sorted(types) if types[name] != tf.string}


def save(prefix: Path, entries: list[tuple[str, str, Any]]) -> None:
    names, specs, tensors = zip(*entries, strict=True)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=specs, tensors=tensors)


def types() -> None:
    arrays = {name: values(name, 2, 3) for name in [*PLAIN.split(), "float8_e5m2", "float8_e4m3fn"]}
    arrays |= {"scalar": values("float32"), "empty": values("float32", 0, 3), "a/权重": values("int8", 2)}
    tensors = {name: tf.constant(array) for name, array in arrays.items()}
    for name in ["int8", "uint8", "int16", "uint16", "int32"]:
        arrays[f"q{name}"] = values(name, 4)
        tensors[f"q{name}"] = tf.bitcast(arrays[f"q{name}"], getattr(tf, f"q{name}"))
    tensors["words"] = tf.constant(["a", "bc"])
    tensors["list"] = tf.raw_ops.TensorListFromTensor(tensor=[1.0, 2.0], element_shape=tf.constant([], tf.int32))
    save(OUT / "types/ckpt", [(name, "", tensor) for name, tensor in tensors.items()])
    answer(OUT / "types", "SaveV2", arrays)


def slices() -> None:
    """Cuts on each axis, with starts of one to three bytes, in two data files."""
    arrays = {"rows": values("float32", 5, 3), "grid": values("float16", 4, 3, 70), "long": values("int8", 8200)}
    cuts: dict[str, list[tuple[slice, ...]]] = {
        "rows": [np.s_[0:2, :], np.s_[2:5, :]],
        "grid": [np.s_[a:b, :, c:d] for a, b in [(0, 1), (1, 4)] for c, d in [(0, 64), (64, 70)]],
        "long": [np.s_[0:63,], np.s_[63:8192,], np.s_[8192:8200,]],
    }
    entries = []
    for name, array in arrays.items():
        for cut in cuts[name]:
            extents = ":".join("-" if axis.stop is None else f"{axis.start},{axis.stop - axis.start}" for axis in cut)
            entries.append((name, f"{' '.join(map(str, array.shape))} {extents}", array[cut]))
    parts = [OUT / "slices/parts" / name for name in "ab"]
    parts[0].parent.mkdir(parents=True)
    for i, part in enumerate(parts):
        save(part, entries[i::2])
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=list(map(str, parts)), destination_prefix=str(OUT / "slices/ckpt")
    )
    answer(OUT / "slices", "SaveV2 with slices", arrays)


def objects() -> None:
    net = tf.Module()
    net.kernel, net.bias = tf.Variable(values("float32", 3, 4)), tf.Variable(values("bfloat16", 4))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(net=net), OUT / "steps", 2)
    for step in (10, 9):  # the last is not the highest
        net.kernel.assign(values("float32", 3, 4))
        manager.save(step)
    answer(OUT / "steps", "CheckpointManager", read_back(OUT / "steps"))
    tf.saved_model.save(net, str(OUT / "saved-model"))
    answer(OUT / "saved-model", "saved_model.save", read_back(OUT / "saved-model/variables/variables"))


def masked_crc(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def snappy_table(rows: dict[bytes, bytes]) -> bytes:
    """Gives each row a block, which is one literal of Snappy."""
    out = bytearray()

    def block(rows: dict[bytes, bytes]) -> bytes:
        plain = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in rows.items())
        plain += struct.pack("<II", 0, 1)
        packed = varint(len(plain)) + struct.pack("<BH", 61 << 2, len(plain) - 1) + plain
        handle = varint(len(out)) + varint(len(packed))
        out.extend(packed + struct.pack("<BI", 1, masked_crc(packed + b"\1")))
        return handle

    handles = {key: block({key: rows[key]}) for key in sorted(rows)}
    footer = block({}) + block(handles)
    return bytes(out) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def big_endian() -> None:
    """This release writes neither big-endian data nor Snappy here, but it reads both, and so gives the answers."""
    header = BundleHeaderProto(num_shards=1, endianness=BundleHeaderProto.BIG, version={"producer": 1})
    rows, data = {b"": header.SerializeToString()}, b""
    for name in ["uint8", "float16", "float32", "int64", "complex64", "complex128"]:
        stored = values(name, 3).byteswap().tobytes()
        entry = BundleEntryProto(dtype=tf.as_dtype(name).as_datatype_enum, shape=tf.TensorShape([3]).as_proto())
        entry.offset, entry.size, entry.crc32c = len(data), len(stored), masked_crc(stored)
        rows[name.encode()], data = entry.SerializeToString(), data + stored
    folder = OUT / "big-endian"
    folder.mkdir()
    (folder / "ckpt.index").write_bytes(snappy_table(rows))
    (folder / "ckpt.data-00000-of-00001").write_bytes(data)
    answer(folder, "reading a bundle made by hand", read_back(folder / "ckpt"))


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    types()
    slices()
    objects()
    big_endian()
