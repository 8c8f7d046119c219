"""Reads the views under .tensorfs, with numpy, ml_dtypes and safetensors as judges.

The judges start from the `.bin` files, so `clients.check_tree` must have passed first.
"""

import errno
import math
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives numpy the names bfloat16 and float8_*)
import numpy as np
import safetensors

from answers import Answer
from harness import CheckError, same
from harness.clients import Array, sha256
from harness.mount import index, read_json

_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float4_e2m1fn": "F4",
    "float6_e2m3fn": "F6_E2M3",
    "float6_e3m2fn": "F6_E3M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}

# The layouts that define their arithmetic.
_COMPUTED_LAYOUTS = {"mx", "quant_group", "per_channel_affine", "per_tensor_affine"} | {
    f"sparse_{kind}" for kind in ("coo", "csr", "csc", "bsr", "bsc")
}


def check_views(root: Path, case: Answer) -> None:
    """Checks the three views of a mount. `case` has the schema of an expect file."""
    entries = index(root)
    broken = {*case.get("unreadable", ()), *case.get("invalid", ())}
    hashes = {want["name"]: want["f32_sha256"] for want in case["tensors"] if "f32_sha256" in want}
    judged = 0
    for name, entry in entries.items():
        if name not in broken:
            judged += _check_float32(root, entry, hashes.get(name))
            _check_npy(root, entry)
    print(f"  npy and float32 views as expected, {judged} with known float32 values")

    file = root / ".tensorfs/safetensors/model.safetensors"
    if unfit := [name for name, entry in entries.items() if not (_safetensors_type(entry) or _is_real(entry))]:
        _check_refused(file, errno.EIO)
        print(f"  safetensors view refused as expected, for {unfit[0]!r}")
    elif not broken:
        _check_safetensors(root, file, entries)
        print(f"  {len(entries)} tensors as expected in the safetensors view")


def _is_dense(entry: Answer) -> bool:
    return entry["layout"] == "dense" and "error" not in entry


def _is_real(entry: Answer) -> bool:
    """Whether the float32 view must serve the tensor."""
    if "error" in entry:
        return False
    if not _is_dense(entry):
        return entry["layout"] in _COMPUTED_LAYOUTS and all(map(_is_real, entry["parts"].values()))
    if "block" in entry:  # a big-endian GGUF file leaves the byte order of scales open
        return bool(entry.get("attributes", {}).get("byte_order") != "big")
    return entry["dtype"] in np.sctypeDict and np.dtype(entry["dtype"]).kind != "c"


def _numpy_has(entry: Answer) -> bool:
    """Whether numpy alone has the type. Strings, dates and records go by its spelling, such as `<U2`."""
    try:
        return _is_dense(entry) and np.dtype(entry["dtype"]).type.__module__ == "numpy"
    except TypeError:
        return False


def _safetensors_type(entry: Answer) -> str | None:
    """The type under which safetensors holds the tensor as it is. It wants packed values to fill whole bytes."""
    whole = entry["numel"] % entry.get("block", {"elements": 1})["elements"] == 0
    return _SAFETENSORS_TYPES.get(entry["dtype"]) if _is_dense(entry) and whole else None


def _bin(folder: Path, entry: Answer) -> bytes:
    return (folder / f"{entry['path']}.bin").read_bytes()


def _check_refused(file: Path, *codes: int) -> None:
    try:
        file.open("rb").close()
    except OSError as error:
        if error.errno in codes:
            return
        raise
    raise CheckError(f"{str(file)!r} opens, but must fail")


def _widened(root: Path, entry: Answer) -> Array:
    """The `.bin` as float32, by numpy and ml_dtypes. The latter wants packed values one to a byte."""
    data = np.frombuffer(_bin(root, entry), np.uint8)
    if block := entry.get("block"):
        width = 8 * block["bytes"] // block["elements"]
        bits = np.unpackbits(data, count=entry["numel"] * width, bitorder="little").reshape(-1, width)
        data = np.packbits(bits, axis=1, bitorder="little").reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        return data.view(entry["dtype"]).astype(np.float32)


def _with_one_nan(values: Array) -> Array:
    return np.where(np.isnan(values), np.float32("nan"), values)


def _check_float32(root: Path, entry: Answer, known_hash: str | None) -> bool:
    """Returns whether there was an answer for the values."""
    folder, what = root / ".tensorfs/float32", f"{entry['name']!r} as float32"
    if not _is_real(entry):
        _check_refused(folder / f"{entry['path']}.bin", errno.EIO, errno.ENOENT)
        return False
    data, sidecar = _bin(folder, entry), read_json(folder / f"{entry['path']}.json")
    size = 4 * math.prod(entry["shape"])
    same(f"size of {what}", len(data), size)
    want = {"name": entry["name"], "dtype": "float32", "shape": entry["shape"], "layout": "dense", "nbytes": size}
    same(f"sidecar of {what}", {key: sidecar.get(key) for key in want}, want)
    if known_hash:
        same(what, sha256(data), known_hash)
    castable = _is_dense(entry) and entry["dtype"] in np.sctypeDict
    if castable:
        got, cast = _with_one_nan(np.frombuffer(data, np.float32)), _with_one_nan(_widened(root, entry))
        same(f"positions where {what} differs from astype", np.flatnonzero(got.view("u4") != cast.view("u4")).size, 0)
    return castable or known_hash is not None


def _check_npy(root: Path, entry: Answer) -> None:
    path, name = f".tensorfs/npy/{entry['path']}.npy", repr(entry["name"])
    widened = _is_real(entry) and not _numpy_has(entry)
    same(f"npy key of {name}", read_json(root / f"{entry['path']}.json").get("npy"), path if widened else None)
    if not widened and not _numpy_has(entry):
        _check_refused(root / path, errno.EIO, errno.ENOENT)
        return
    dtype, folder = ("float32", root / ".tensorfs/float32") if widened else (entry["dtype"], root)
    want = (np.dtype(dtype), entry["shape"], sha256(_bin(folder, entry)))
    for mode in (None, "r"):
        try:
            array = np.load(root / path, mmap_mode=mode)
        except (ValueError, EOFError) as error:
            raise CheckError(f"np.load of {name}, mmap_mode={mode}: {error}") from error
        same(f"np.load of {name}, mmap_mode={mode}", (array.dtype, list(array.shape), sha256(array)), want)
        del array  # a mapping keeps the mount busy


def _check_safetensors(root: Path, file: Path, entries: dict[str, Answer]) -> None:
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            same("names in safe_open", sorted(opened.keys()), sorted(entries))
        # Unlike safe_open, this also gives the bytes of types that numpy lacks.
        tensors = dict(safetensors.deserialize(file.read_bytes()))
    except safetensors.SafetensorError as error:
        raise CheckError(f"safetensors refuses the view: {error}") from error
    for name, entry in entries.items():
        kept, got = _safetensors_type(entry), tensors[name]
        data = _bin(root if kept else root / ".tensorfs/float32", entry)
        same(
            f"{name!r} in the safetensors view",
            (got["dtype"], got["shape"], sha256(bytes(got["data"]))),
            (kept or "F32", entry["shape"], sha256(data)),
        )
