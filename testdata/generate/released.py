# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy"]
# ///
"""usage: released.py TENSORFS

Writes testdata/released/ with the binary of a release: what its users have stored, and every later release must open.
The files there come from commit 3ad9eee, the journals of schema 1 from 51d43d5, and those of schema 2 from
the first release that has it.
They are never written again; a case that is missing is added.

The answers are those of the source fixtures, with the changes that docs/reference/conversion.md lists.
"""

import contextlib
import fnmatch
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import answers
from answers import TESTDATA, Answer

FOLDER = TESTDATA / "released"


class Source:
    """The tensors of a fixture that match the globs, or all of them."""

    def __init__(self, name: str, *globs: str) -> None:
        case = json.loads((TESTDATA / f"{name}.expect.json").read_text())
        self.name, self.globs = name, globs
        self.path = (TESTDATA / name).with_name(case["source"])
        self.metadata = case.get("metadata", {})
        self.tensors = [t for t in case["tensors"] if any(fnmatch.fnmatchcase(t["name"], g) for g in globs or "*")]

    def answer(self, out: Path, tensors: list[Answer]) -> None:
        answers.write(out, f"the answers of {self.name}", tensors, metadata=self.metadata)


def tensorfs(*arguments: str | Path) -> None:
    subprocess.run([sys.argv[1], *arguments], check=True)


def as_float32(tensor: Answer) -> Answer:
    """safetensors holds a sparse or quantised tensor's values."""
    size = 4 * int(np.prod(tensor["shape"]))
    values = {"dtype": "float32", "nbytes": size, "sha256": tensor["f32_sha256"]}
    return {"name": tensor["name"], "layout": "dense", "shape": tensor["shape"], **values}


def parts_only(tensor: Answer) -> Answer:
    """For a tensor whose parts the release serves, but not its values."""
    return {key: value for key, value in tensor.items() if key != "f32_sha256"}


def as_zt_affine(tensor: Answer) -> Answer:
    """The release reads no values from packed integers that end in the middle of a byte."""
    return parts_only(tensor) if tensor["name"].startswith("quint4x2") else tensor


def as_zt_sparse(tensor: Answer) -> Answer:
    """zTensor's own sparse layouts have unsigned indices, and no hybrid or batched form."""
    if tensor["name"].startswith("hybrid") or tensor["name"] == "csr_batched":
        return {**parts_only(tensor), "layout": f"foreign.{tensor['layout']}"}
    if tensor["layout"] == "sparse_bsr":  # its blocks are written as a vector
        return parts_only(tensor)
    if tensor["layout"] == "sparse_csc":
        return tensor
    parts = {name: p if name == "values" else {**p, "dtype": f"u{p['dtype']}"} for name, p in tensor["parts"].items()}
    return {**tensor, "parts": parts}


def convert(source: Source, name: str, *flags: str, change: Callable[[Answer], Answer] = dict) -> None:
    """A name without an extension is a folder of safetensors."""
    out = FOLDER / name
    if not out.exists():
        target = out if out.suffix else out / "model.safetensors"
        target.parent.mkdir(exist_ok=True)
        tensorfs("convert", source.path, target, *source.globs, *flags)
        source.answer(out, [change(tensor) for tensor in source.tensors])


@contextlib.contextmanager
def mounted(source: Source, *flags: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "mnt")
        tensorfs("mount", "--cache-dir", Path(scratch, "cache"), *flags, source.path, root)
        try:
            yield root
        finally:
            tensorfs("unmount", root)


def copy_tree(source: Source, name: str, *flags: str) -> None:
    if not (out := FOLDER / name).exists():
        with mounted(source, *flags) as root:
            subprocess.run(["cp", "-r", "--no-preserve=mode", root, out], check=True)
        source.answer(out, source.tensors)


def overlay() -> None:
    """One edit of each kind to whole.safetensors. overlay.json has the answers for the edited model."""
    if (out := FOLDER / "overlay").exists():
        return
    out.mkdir()
    source = Source("released/whole")
    with mounted(source) as root:
        for name in ("model.layers.0.weight.json", "model.layers.0.bias.json"):
            shutil.copyfile(root / name, out / name)
    weight, bias = source.tensors
    data, added = bytes(range(weight["nbytes"])), np.arange(6, dtype="<f4").reshape(2, 3)
    (out / f"{weight['name']}.bin").write_bytes(data)
    sidecar = out / f"{bias['name']}.json"
    sidecar.write_text(sidecar.read_text().replace('"bfloat16"', '"uint16"'))
    (out / "added.bin").write_bytes(added.tobytes())
    (out / "added.json").write_text('{"dtype": "float32", "shape": [2, 3]}\n')
    metadata = {"format": "pt", "note": "edited"}
    (out / "__metadata__.json").write_text(json.dumps(metadata) + "\n")
    tensors = [{**weight, **answers.stored(weight["dtype"], data)}, {**bias, "dtype": "uint16"}]
    case = {"metadata": metadata, "tensors": [*tensors, answers.dense("added", added)]}
    (FOLDER / "overlay.json").write_text(json.dumps(case, indent=1) + "\n")


def journal(name: str, *flags: str) -> None:
    """An overlay of whole.safetensors with a journal of schema 1: one tensor is moved, and the other written into."""
    if (out := FOLDER / name).exists():
        return
    with mounted(Source("released/whole"), "--overlay", str(out), "--writable", *flags) as root:
        (root / "model.layers.0.bias.bin").rename(root / "moved.bin")
        with (root / "model.layers.0.weight.bin").open("r+b") as file:
            file.write(bytes(4))


# A source and its flags, relative to testdata, for each way in which a fingerprint reaches stored or computed bytes.
FINGERPRINTED = {
    "plain": "released/whole.safetensors",
    "compressed": "released/zt2-zstd-xxh3.zt",
    "parts": "released/zt2-sparse.zt",
    "joined": "ranks/fsdp2",
    "blocks": "released/zt2-blocks.zt --dequantize",
    "packed": "packed/gptq --dequantize",
    "scaled": "scaled/fp8-block --dequantize",
    "averaged": "released/whole.safetensors --average released/tree --weights 1,3",
    "lora": "lora/bases/llama --lora lora/patterns --layers 0,0 --dtype bfloat16",
    "dora": "lora/bases/llama --lora lora/dora",
    "settings": "lora/bases/llama --config lora/bases/llama --set a=1",
}


def journals_of_schema_2() -> None:
    """Overlays that each add a tensor and move it. journal2.json has the arguments of each."""
    for name, arguments in FINGERPRINTED.items():
        if (out := FOLDER / "journal2" / name).exists():
            continue
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(TESTDATA):
            root = Path(scratch, "mnt")
            overlay_flags = ("--overlay", out, "--writable")
            tensorfs("mount", "--cache-dir", Path(scratch, "cache"), *arguments.split(), root, *overlay_flags)
            try:
                (root / "added.json").write_text('{"dtype": "uint8", "shape": [4]}\n')
                (root / "added.bin").write_bytes(b"edit")
                (root / "added.bin").rename(root / "moved.bin")
                (root / "added.json").unlink()
            finally:
                tensorfs("unmount", root)
    (FOLDER / "journal2.json").write_text(json.dumps(FINGERPRINTED, indent=1) + "\n")


def main() -> None:
    layer, types, tied = Source("safetensors/metadata"), Source("safetensors/dtypes"), Source("zt2/v2-tied")
    frames = Source("zt2/v2-zstd")  # large enough for several zstd frames
    blocks = Source("gguf/types-little", "q4_0", "q6_k")
    sparse = Source("sparse/sparse-torch", "negative_zero", "hybrid_short", "cs?_plain", "csr_batched", "bsr_plain")
    affine = Source("quantized/affine", "qint8", "quint8_axis1", "quint4x2_axis0_float")
    grouped = Source("quantized/grouped", "mx_float4_e2m1fn", "packed_zeros")

    convert(layer, "whole.safetensors")
    convert(types, "shards", "--max-shard-size", "400")
    convert(tied, "tied.safetensors")
    convert(sparse, "sparse.safetensors", change=as_float32)
    convert(affine, "affine.safetensors", change=as_float32)
    for version, digests in {"1.2": ("none", "crc32c", "sha256"), "2": ("none", "xxh3", "sha256")}.items():
        stem, flags = f"zt{version[0]}", ("--zt-version", version)
        for digest in digests:
            convert(layer, f"{stem}-raw-{digest}.zt", *flags, "--digest", digest)
            convert(frames, f"{stem}-zstd-{digest}.zt", *flags, "--digest", digest, "--zstd")
        for name, source in {"types": types, "tied": tied, "blocks": blocks, "grouped": grouped}.items():
            convert(source, f"{stem}-{name}.zt", *flags)
        convert(affine, f"{stem}-affine.zt", *flags, change=as_zt_affine)
        convert(sparse, f"{stem}-sparse.zt", *flags, change=as_zt_sparse)
    copy_tree(layer, "tree")
    copy_tree(layer, "tree-nested", "--nest")
    copy_tree(Source("released/zt2-sparse"), "tree-sparse")
    copy_tree(Source("released/zt2-affine"), "tree-affine")
    overlay()
    journal("journal1")
    journal("journal1-float32", "--dtype", "float32")
    journals_of_schema_2()


if __name__ == "__main__":
    main()
