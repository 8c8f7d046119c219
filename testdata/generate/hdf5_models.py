# /// script
# requires-python = ">=3.11"
# dependencies = ["h5py", "keras", "ml_dtypes", "numpy", "torch"]
# ///
"""Writes testdata/hdf5/, but for chunks-*, with h5py and Keras. The answers are what h5py reads back."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import ml_dtypes
import numpy as np
import numpy.typing as npt

import answers
from answers import Answer

FOLDER = answers.TESTDATA / "hdf5"
ORIGIN = f"h5py {h5py.__version__}, HDF5 {h5py.version.hdf5_version}"
RANDOM = np.random.default_rng(0)
BFLOAT16_FIELDS = (15, 7, 8, 0, 7)  # the place of the sign, then place and size of exponent and mantissa

Array = npt.NDArray[Any]


def values(dataset: h5py.Dataset) -> Array | None:
    """None for a dataset that holds no numbers."""
    if dataset.shape is None:
        return None
    kind = dataset.id.get_type()
    if isinstance(kind, h5py.h5t.TypeFloatID) and kind.get_fields() == BFLOAT16_FIELDS:
        return np.asarray(dataset.astype("float32")[()], ml_dtypes.bfloat16)
    array: Array = np.asarray(dataset[()])
    if array.dtype == "V2" and dataset.attrs.get("dtype") == "bfloat16":  # as Keras marks it
        return np.asarray(array.view(ml_dtypes.bfloat16))
    return array if array.dtype.kind in "biufc" else None


def tensors(group: h5py.Group, prefix: str = "", ancestors: tuple[h5py.Group, ...] = ()) -> Iterator[Answer]:
    """Unlike `visititems`, gives each name of an object with several hard links."""
    ancestors = (*ancestors, group)
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        member = group[name]
        if isinstance(member, h5py.Group) and member not in ancestors:
            yield from tensors(member, f"{prefix}{name}/", ancestors)
        elif isinstance(member, h5py.Dataset) and (array := values(member)) is not None:
            yield answers.dense(prefix + name, array)


def read(path: Path) -> Answer:
    """The tensors and text attributes of an HDF5 file or a .keras archive."""
    source: Path | io.BytesIO = path
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            source = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(source) as file:
        texts = {key: value.decode() if isinstance(value, bytes) else value for key, value in file.attrs.items()}
        metadata = {key: value for key, value in texts.items() if isinstance(value, str)}
        return {"tensors": list(tensors(file)), "metadata": metadata}


def save(name: str, fill: Callable[[h5py.File], None], **options: object) -> None:
    with h5py.File(FOLDER / name, "w", **options) as file:
        fill(file)
    answers.write(FOLDER / name, ORIGIN, **read(FOLDER / name))


def floats(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def dtypes(file: h5py.File) -> None:
    file["bool"] = floats(3, 5) < 0
    for order, prefix in (("<", "little"), (">", "big")):
        for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
            file[f"{prefix}/{code}"] = np.frombuffer(RANDOM.bytes(24), order + code)
        for code in ("f2", "f4", "f8"):
            file[f"{prefix}/{code}"] = floats(3, 5).astype(order + code)
        for code in ("c8", "c16"):
            file[f"{prefix}/{code}"] = (floats(3, 5) + 1j * floats(3, 5)).astype(order + code)
    file["named_type"] = np.dtype("float32")
    file.create_dataset("of_named_type", data=floats(4), dtype=file["named_type"])


def bfloat16(file: h5py.File) -> None:
    for name, order in (("little", h5py.h5t.ORDER_LE), ("big", h5py.h5t.ORDER_BE)):
        kind = h5py.h5t.IEEE_F32LE.copy()
        kind.set_fields(*BFLOAT16_FIELDS)
        kind.set_precision(16)
        kind.set_size(2)
        kind.set_order(order)
        dataset = h5py.h5d.create(file.id, name.encode(), kind, h5py.h5s.create_simple((3, 5)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, floats(3, 5))


def storage(file: h5py.File) -> None:
    for name, array in {"compact": floats(3, 5), "compact_big": floats(4).astype(">f8")}.items():
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_layout(h5py.h5d.COMPACT)
        file.create_dataset(name, data=array, dcpl=properties)
    file["scalar"], file["empty"], file["rank5"] = floats(), floats(2, 0, 3), floats(2, 1, 3, 1, 2)
    file.create_dataset("unwritten", (3, 4), "float32")
    file.create_dataset("filled", (3, 4), "float32", fillvalue=1.5)
    file.create_dataset("filled_big", (5,), ">i4", fillvalue=-258)
    file.create_dataset("filled_around", (4, 4), "int16", fillvalue=7)[1] = [1, 2, 3, 4]
    file.create_dataset("filled_chunks", (5, 7), ">f4", chunks=(2, 3), fillvalue=-2.5)[2:4, 3:] = floats(2, 4)
    file.create_dataset("filtered", data=floats(5, 7), chunks=(2, 3), compression="gzip", shuffle=True, fletcher32=True)


def many_links(file: h5py.File) -> None:
    """Enough links for a B-tree of several levels, to few datasets so that the file stays small."""
    datasets = [file.create_dataset(f"shared/{number}", data=floats(2)) for number in range(7)]
    for number in range(300):
        file[f"layers/block_{number}.attention.weight"] = datasets[number % len(datasets)]
    for number in range(0, 300, 11):
        del file[f"layers/block_{number}.attention.weight"]


def hard_links(file: h5py.File) -> None:
    file["encoder/embedding"], file["encoder/deep/er/größe 模型"] = floats(3, 4), floats(2)
    file["head"] = file["encoder/embedding"]
    file["decoder"] = file["encoder"]
    file.create_group("nothing")


def attributes(file: h5py.File) -> None:
    """Over eight attributes go to a heap in new files, and to further header blocks in old ones."""
    file["weight"] = floats(2, 3)
    for owner in (file, file["weight"]):
        owner.attrs.update({f"note_{number}": f"text {number}" for number in range(40)})
        owner.attrs.update(unicode="größe\n模型", empty="", fixed=np.bytes_("ascii"), long="0123456789" * 500)
        owner.attrs.update(epoch=3, lr=0.5, best=True, sizes=[[1, 2], [3, 4]], names=["a", "bc"], null=h5py.Empty("f"))
        owner.attrs["large"] = np.bytes_("abcde" * 1000)


def unservable(file: h5py.File) -> None:
    file["good"], file["strings"], file["null"] = floats(3), ["a", "bc"], h5py.Empty("f")
    file["dangling"] = h5py.SoftLink("/nowhere")
    file["outside"] = h5py.ExternalLink("absent.h5", "/weight")


def array_types(file: h5py.File) -> None:
    for name, order in (("little", "<"), ("big", ">")):
        file.create_dataset(name, (2,), np.dtype((f"{order}f4", (3,))))[...] = np.arange(6).reshape(2, 3)
    file.create_dataset("never-filled", (5,), "f4", chunks=(2,), fillvalue=3, fill_time="never")[:2] = 1
    file.attrs.create("floats", np.array([1.5, 2.5, 3.5], "<f4"), dtype=np.dtype(("<f4", (3,))))
    file.attrs.create("pairs", np.array([[1, -2], [3, 4]], ">i2"), dtype=np.dtype((">i2", (2,))))


def save_keras_shards() -> None:
    import keras

    folder = FOLDER / "keras-sharded"
    folder.mkdir(exist_ok=True)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dense(8)])
    model.save_weights(folder / "model.weights.h5", max_shard_size=300 / 2**30)
    found = [tensor for shard in sorted(folder.glob("*.h5")) for tensor in read(shard)["tensors"]]
    answers.write(folder, f"Keras {keras.__version__}", found)


def save_keras() -> None:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # reads the variable as it loads

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3), layers.BatchNormalization(), layers.Dense(2)])
    model.compile("adam", "mse")
    model.train_on_batch(floats(8, 4), floats(8, 2))
    narrow = keras.Sequential([keras.Input((4,)), layers.Dense(3, dtype="bfloat16")])
    for name, write in {
        "keras-archive.keras": model.save,
        "keras-legacy.h5": model.save,
        "keras.weights.h5": model.save_weights,
        "keras-bfloat16.weights.h5": narrow.save_weights,
    }.items():
        write(FOLDER / name)
        answers.write(FOLDER / name, f"keras {keras.__version__}, {ORIGIN}", **read(FOLDER / name))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for fill in (dtypes, storage, many_links, hard_links, attributes):
        name = fill.__name__.replace("_", "-")
        save(f"{name}.h5", fill, libver="earliest")
        save(f"{name}-latest.h5", fill, libver="latest")
    save("many-links-ordered.h5", many_links, track_order=True)
    save("attributes-ordered.h5", attributes, track_order=True)
    save("storage-v108.h5", storage, libver=("v108", "v108"))
    save("user-block.h5", storage, userblock_size=512)
    save("user-block-latest.h5", storage, userblock_size=2048, libver="latest")
    save("bfloat16.h5", bfloat16)
    save("unservable.h5", unservable)
    save("array-types.h5", array_types)
    save_keras()
    save_keras_shards()


if __name__ == "__main__":
    main()
