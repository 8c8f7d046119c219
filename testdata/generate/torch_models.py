# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "torch==2.16.0"]
# ///
"""Writes testdata/torch/ with PyTorch. The answers come from the objects given to it, so no pickle is loaded."""

import argparse
import collections
import datetime
import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit._script import script
from torch.jit._trace import trace

import answers
from answers import Answer

FOLDER = answers.TESTDATA / "torch"
ORIGIN = f"torch {torch.__version__.partition('+')[0]}"

CLASSIC_DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64 complex128"
NEWER_DTYPES = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"


def part(tensor: Tensor) -> Answer:
    values = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    data = values.flatten().view(torch.uint8).numpy().tobytes()
    return answers.stored(str(tensor.dtype).removeprefix("torch."), data)


def answer(name: str, tensor: Tensor) -> Answer:
    layout = str(tensor.layout).removeprefix("torch.")
    if tensor.is_quantized:
        layout, parts = str(tensor.qscheme()).removeprefix("torch."), {"data": tensor.int_repr()}
        if layout == "per_channel_affine":
            parts |= {"scales": tensor.q_per_channel_scales(), "zero_points": tensor.q_per_channel_zero_points()}
    elif layout == "sparse_coo":
        parts = {"values": tensor._values(), "coords": tensor._indices()}
    elif layout in ("sparse_csr", "sparse_bsr"):
        parts = {"values": tensor.values(), "indices": tensor.col_indices(), "indptr": tensor.crow_indices()}
    elif layout in ("sparse_csc", "sparse_bsc"):
        parts = {"values": tensor.values(), "indices": tensor.row_indices(), "indptr": tensor.ccol_indices()}
    else:
        return {"name": name, "layout": "dense", "shape": list(tensor.shape), **part(tensor)}
    return answers.with_parts(name, layout, tensor.shape, {key: part(value) for key, value in parts.items()})


def tensors(tree: object, stem: str, *keys: str) -> Iterator[Answer]:
    """The answers for all that can be served of `tree`. A lone tensor is named `stem`."""
    name = ".".join(keys) if keys else stem
    if isinstance(tree, nn.Module):
        tree = tree.state_dict()
    elif isinstance(tree, argparse.Namespace):
        tree = vars(tree)
    elif isinstance(tree, list | tuple) or (isinstance(tree, np.ndarray) and tree.dtype == object):
        tree = dict(enumerate(tree))

    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from tensors(value, stem, *keys, str(key))
    elif isinstance(tree, Tensor) and not tree.is_meta:
        yield answer(name, tree)
    elif isinstance(tree, np.ndarray) and tree.dtype.kind in "biufc":
        yield answers.dense(name, tree)


def plain_values(tree: object) -> dict[str, object]:
    """The numbers and texts at the top of a checkpoint, as far as JSON holds them."""
    items = tree.items() if isinstance(tree, dict) else ()
    return {
        str(key): value
        for key, value in items
        if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))
    }


def describe(source: Path, tree: object) -> None:
    answers.write(source, ORIGIN, tensors(tree, source.stem), metadata=plain_values(tree))


def save(name: str, tree: object, **options: Any) -> None:
    torch.save(tree, FOLDER / name, _use_new_zipfile_serialization=not name.startswith("legacy-"), **options)
    describe(FOLDER / name, tree)


def sample(name: str) -> Tensor:
    dtype = getattr(torch, name)
    if dtype.is_complex:
        return torch.randn(3, 5, dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(3, 5).to(dtype)
    if dtype == torch.bool:
        return torch.randn(3, 5) < 0
    return torch.randint(256, (3, 5 * dtype.itemsize), dtype=torch.uint8).view(dtype)


def dtypes(names: str) -> dict[str, Tensor]:
    samples = {name: sample(name) for name in names.split()}
    return samples | {f"{name}_transposed": tensor.T[1:] for name, tensor in samples.items()}


def views() -> dict[str, Tensor]:
    base = torch.randn(6, 8)
    return {
        "base": base,
        "tied": base,
        "tied_detached": base.detach(),
        "rows": base[2:5],
        "element": base[3, 4],
        "column": base[:, 3],
        "stepped": base[1::2, ::3],
        "transposed": base.T,
        "diagonal": base.diagonal(1),
        "windows": base[1].unfold(0, 4, 2),
        "expanded": base[2, :3].expand(2, 4, 3),
        "unit_axes": base[1:2].T,
        "empty": base[6:],
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    }


def lazy_views() -> dict[str, Tensor]:
    """Views whose values differ from their bytes by a sign."""
    narrow, wide = sample("complex64"), sample("complex128")
    return {
        "plain": narrow,
        "conj": narrow.conj(),
        "conj_transposed": wide.mH,
        "neg_imag": sample("complex64").conj().imag,
        "neg_complex": torch._neg_view(wide),
        "neg_conj": torch._neg_view(wide.conj()),
        **{f"neg_{name}": torch._neg_view(sample(name)) for name in ("float64", "float16", "bfloat16", "int32")},
    }


def sparse() -> dict[str, Tensor]:
    matrix = torch.randn(4, 6).relu()
    coords = torch.tensor([[9, 9, 9], [2, 0, 2], [1, 3, 1]])[1:]
    rows, columns = torch.tensor([[0, 1, 3], [2, 0, 1]], dtype=torch.int32)
    return {
        "coo": matrix.to_sparse(),
        "coo_uncoalesced": torch.sparse_coo_tensor(coords, torch.randn(3), (3, 4)),
        "coo_hybrid": torch.randn(3, 4, 2).relu().to_sparse(2),
        "coo_empty": torch.zeros(2, 3).to_sparse(),
        "csr": matrix.to_sparse_csr(),
        "csr_int32": torch.sparse_csr_tensor(rows, columns, torch.randn(3).bfloat16(), (2, 3)),
        "csc": matrix.to_sparse_csc(),
        "bsr": matrix.to_sparse_bsr((2, 3)),
        "bsc": matrix.to_sparse_bsc((2, 3)),
        "parameter": nn.Parameter(matrix.to_sparse()),
    }


def quantized() -> dict[str, Tensor]:
    matrix, scales, zero_points = torch.randn(4, 4), torch.rand(4).double() / 10 + 0.01, torch.tensor([0, 3, 7, 1])
    return {
        "qint8": torch.quantize_per_tensor(matrix, 0.05, -3, torch.qint8),
        "quint8": torch.quantize_per_tensor(matrix, 0.02, 128, torch.quint8),
        "qint32": torch.quantize_per_tensor(matrix, 1e-6, 0, torch.qint32),
        "transposed": torch.quantize_per_tensor(matrix, 0.05, 2, torch.qint8)[1:].T,
        "by_row": torch.quantize_per_channel(matrix, scales, zero_points, 0, torch.qint8),
        "by_column": torch.quantize_per_channel(matrix, scales, zero_points + 100, 1, torch.quint8),
    }


def network() -> nn.Module:
    head = nn.Sequential(nn.Flatten(), nn.Linear(8, 3, bias=False))
    return nn.Sequential(collections.OrderedDict(conv=nn.Conv2d(1, 2, 3), norm=nn.BatchNorm2d(2), head=head))


def checkpoint() -> dict[str, object]:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 1, 4, 4)).square().sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "history": [(torch.randn(2), 0.5)]}
    return state | {"epoch": 3, "lr": 0.001, "best": True, "note": "größe\n模型"}


def foreign() -> dict[str, object]:
    matrix = torch.randn(3, 4).numpy()
    tagged = torch.randn(3)
    vars(tagged)["tag"] = "a tensor with attributes"
    return {
        "args": argparse.Namespace(lr=0.1, out=PurePosixPath("runs/1"), class_weights=torch.randn(3)),
        "scalars": [np.float64(0.25), np.int32(-7), np.bool_(True), 2**80, 1j, b"\x00\xff", None, float("nan")],
        "others": [datetime.date(2020, 1, 2), {1, 2}, range(3), torch.Size([2]), torch.device("cpu"), torch.half],
        "defaults": collections.defaultdict(list, weight=[nn.Parameter(torch.randn(2))]),
        "tagged": tagged,
        "numpy": {"c": matrix, "fortran": matrix.T, "big": matrix.astype(">f8"), "mask": matrix < 0},
        "step": 12,
    }


class Command:
    """Pickles as a call of os.system, which whoever loads it unsafely makes."""

    def __reduce__(self) -> tuple[object, ...]:
        return os.system, ("touch /tmp/tensorfs-pickle-ran",)


def save_torchscript() -> None:
    for name, module in {
        "torchscript.pt": script(network()),
        "torchscript-traced.pt": trace(network().eval(), torch.randn(1, 1, 4, 4)),
    }.items():
        module.save(FOLDER / "whole.pt")
        # The debug records hold the paths of the machine that wrote them.
        repack(FOLDER / "whole.pt", FOLDER / name, zipfile.ZIP_STORED)
        (FOLDER / "whole.pt").unlink()
        describe(FOLDER / name, module)


def repack(source: Path, target: Path, method: int) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if not name.endswith(".debug_pkl"):
                new.writestr(zipfile.ZipInfo(name), old.read(name), method)


def save_sharded() -> None:
    folder, state = FOLDER / "sharded", network().state_dict()
    weight_map: dict[str, str] = {}
    folder.mkdir()
    for number, names in enumerate((list(state)[:3], list(state)[3:]), 1):
        file = f"pytorch_model-{number:05}-of-00002.bin"
        torch.save({name: state[name] for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    index = {"metadata": {"total_size": sum(tensor.nbytes for tensor in state.values())}, "weight_map": weight_map}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index, indent=2) + "\n")
    torch.save(argparse.Namespace(lr=0.1), folder / "training_args.bin")
    describe(folder, state)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    trees = {
        "dtypes": dtypes(CLASSIC_DTYPES),
        "views": views(),
        "conj-neg": lazy_views(),
        "sparse": sparse(),
        "quantized": quantized(),
        "checkpoint": checkpoint(),
        "foreign": foreign(),
        "module": network(),
    }
    for name, tree in trees.items():
        save(f"{name}.pt", tree)
        if name != "module":  # a legacy module holds the source code of its classes
            save(f"legacy-{name}.pt", tree)
    save("newer-dtypes.pt", dtypes(NEWER_DTYPES))
    save("module-in-dict.pt", {"ema": network(), "epoch": 1})
    save("lone-tensor.pt", torch.randn(2, 3))
    save("list.pt", [torch.randn(2), (torch.randn(1), {7: torch.randn(())})])
    save("no-tensors.pt", {"epoch": 0})
    save("unservable.pt", {"meta": torch.empty(3, device="meta"), "objects": np.array([{}]), "good": torch.randn(2)})
    save("system.pt", {"command": Command(), "weight": torch.randn(2, 3)})
    for protocol in (1, 4, 5):
        save(f"protocol{protocol}.pt", foreign(), pickle_protocol=protocol)
    ragged = np.empty(2, object)
    ragged[0], ragged[1] = torch.ones(2), np.arange(3)
    permuted = np.arange(60.0).reshape(3, 4, 5).transpose(1, 2, 0)
    save("numpy-arrays.pt", {"ragged": ragged, "permuted": permuted}, pickle_protocol=5)
    repack(FOLDER / "views.pt", FOLDER / "deflated.pt", zipfile.ZIP_DEFLATED)
    describe(FOLDER / "deflated.pt", trees["views"])
    save_torchscript()
    save_sharded()
    torch.serialization.set_crc32_options(False)
    save("no-crc.pt", views())


if __name__ == "__main__":
    main()
