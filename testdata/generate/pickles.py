# /// script
# requires-python = ">=3.11"
# dependencies = ["dill==0.4.1", "joblib==1.6.0", "ml_dtypes", "numpy", "torch==2.16.0"]
# ///
"""Writes testdata/pickles/: what pickle, dill and torch.export save, an unzipped checkpoint, and refused files."""

import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import dill
import joblib
import ml_dtypes
import numpy as np
import torch
from torch import Tensor, nn
from torch.export.pt2_archive._package import package_pt2
from torch.package.package_exporter import PackageExporter
from torch.testing._internal.two_tensor import TwoTensor

import answers
from torch_models import ORIGIN, answer, network, sample, tensors

FOLDER = answers.TESTDATA / "pickles"
REFUSED = FOLDER / "refused"


def arrays() -> dict[str, object]:
    matrix = torch.randn(3, 4).numpy()
    layer = {"w": matrix, "fortran": matrix.T, "big": matrix.astype(">f8"), "empty": matrix[:0]}
    return {"layer": layer, "bytes": [np.arange(256, dtype=np.uint8)], "note": "größe\n模型\\", "lr": 0.5}


def save_plain() -> None:
    for protocol in range(6):
        tree, path = arrays(), FOLDER / f"protocol{protocol}.pkl"
        narrow = torch.randn(5).numpy().astype(ml_dtypes.bfloat16)
        if protocol >= 3:
            base = torch.randn(4, 3)
            tree["torch"] = {"w": nn.Parameter(base), "view": base[1:].T, "half": sample("bfloat16")}
        path.write_bytes(pickle.dumps(tree | {"narrow": narrow}, protocol))
        found = [*tensors(tree, path.stem), answers.dense("narrow", narrow)]
        answers.write(path, f"numpy {np.__version__}", found, metadata={"note": tree["note"], "lr": 0.5})
    row = [arrays(), np.arange(3)]
    (FOLDER / "row.pkl").write_bytes(b"".join(map(pickle.dumps, row)))
    answers.write(FOLDER / "row.pkl", f"numpy {np.__version__}", tensors(row, "row"))


class OnDevice:
    """Pickles as PyTorch does for a device without storages."""

    def __init__(self, tensor: Tensor, saved_as: torch.dtype) -> None:
        self.arguments = (tensor.to(saved_as).numpy(), tensor.dtype, "cpu", False)

    def __reduce__(self) -> tuple[object, ...]:
        return torch._utils._rebuild_device_tensor_from_numpy, self.arguments


def save_wrapped() -> None:
    class Tagged(np.ndarray[Any, Any]):
        table = np.arange(4)

    tagged = np.arange(3.0).view(Tagged)
    vars(tagged)["scale"] = scale = np.ones(2)
    tree = arrays() | {"matrix": np.matrix([[1, 2]]), "tagged": tagged}
    torch.save(tree, FOLDER / "dill.pt", pickle_module=dill)
    answers.write(FOLDER / "dill.pt", ORIGIN, [*tensors(tree, ""), answers.dense("tagged.scale", scale)])

    moved = {"narrow": sample("bfloat16").T, "same": sample("float32")}
    torch.save({name: OnDevice(tensor, torch.float32) for name, tensor in moved.items()}, FOLDER / "device.pt")
    answers.write(FOLDER / "device.pt", ORIGIN, tensors(moved, ""))


def save_unread() -> None:
    weight = torch.randn(2)
    unread = {
        "masked": np.ma.array([1.0, 2.0], mask=[False, True], fill_value=7),
        "records": np.rec.array([(1, 2.0)], dtype="i8,f8"),
        "strings": np.array(["a"], dtype="T"),
        "lazy": nn.UninitializedParameter(),
        "cast": OnDevice(sample("float16"), torch.float64),
        "keyed": {torch.ones(3): 1, weight: 2},
    }
    harmless = [torch.Size([2]), torch.half, torch.device("cpu"), torch.strided, np.dtype("f4"), np.float32(0.5)]
    torch.save(unread | {"harmless": harmless, "weight": weight, "net": nn.ReLU()}, FOLDER / "unread.pt")
    answers.write(FOLDER / "unread.pt", ORIGIN, [answer("weight", weight)])


class Exported(nn.Module):  # type: ignore[misc]  # torch has no types here
    def __init__(self) -> None:
        super().__init__()
        base = torch.randn(4, 6)
        self.linear, self.tied = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        self.tied.weight = self.linear.weight
        self.rows, self.columns = nn.Parameter(base[1:3]), nn.Parameter(base[:, 2:5].T)
        for dtype in ("bfloat16", "int64", "bool", "complex64", "float8_e4m3fn", "uint16"):
            self.register_buffer(f"as_{dtype}", sample(dtype))
        self.register_buffer("empty", torch.zeros(0, 2))
        self.register_buffer("passing", torch.randn(3), persistent=False)
        self.constant = torch.randn(3)

    def forward(self, x: Tensor) -> Tensor:
        return self.tied(self.linear(x)) + self.passing + self.constant


def export(module: nn.Module) -> Any:
    program = torch.export.export(module, (torch.ones(3),))
    for node in program.graph.nodes:  # these hold the paths of the machine that wrote them
        node.meta.pop("stack_trace", None)
    return program


def save_exported() -> None:
    program, path = export(Exported()), FOLDER / "export.pt2"
    torch.export.save(program, path)
    state = program.state_dict | program.constants
    answers.write(path, ORIGIN, tensors(state, ""))

    # No installed PyTorch writes this layout, which torch.export.load still reads.
    with zipfile.ZipFile(FOLDER / "export-2.7.pt2", "w") as archive:
        archive.writestr(zipfile.ZipInfo("serialized_exported_program.json"), "{}")
        for name, values in {"state_dict": program.state_dict, "constants": program.constants}.items():
            torch.save(values, saved := io.BytesIO())
            archive.writestr(zipfile.ZipInfo(f"serialized_{name}.pt"), saved.getvalue())
    answers.write(FOLDER / "export-2.7.pt2", ORIGIN, tensors(state, ""))

    plain, wrapped, pair = nn.Linear(3, 2), nn.Linear(3, 2), {"a": torch.randn(2), "b": torch.randn(2)}
    wrapped.register_buffer("pair", TwoTensor(*pair.values()))
    programs = {"plain": export(plain), "wrapped": export(wrapped), "hollow": export(nn.Linear(3, 2))}
    mode = torch._subclasses.FakeTensorMode()
    programs["hollow"].state_dict.update({k: mode.from_tensor(v) for k, v in plain.named_parameters()})
    package_pt2(str(FOLDER / "programs.pt2"), exported_programs=programs)
    found = {"plain": plain, "wrapped": wrapped.state_dict() | {"pair": pair}}
    answers.write(FOLDER / "programs.pt2", ORIGIN, tensors(found, ""))


def save_unzipped() -> None:
    tree, path = {"net": network().state_dict(), "array": np.arange(3), "epoch": 2}, FOLDER / "model.pt"
    torch.save(tree, path)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(FOLDER / "unzipped")
    path.unlink()
    answers.write(FOLDER / "unzipped", ORIGIN, tensors(tree, ""))


def save_tar(path: Path, weight: Tensor) -> None:
    """PyTorch's first format, which it reads but does not write."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "2" if value is weight else None

    def dumps(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2) for value in values)

    Pickler(tree := io.BytesIO(), 2).dump({"w": weight})
    count = weight.numel()
    members = {
        "sys_info": dumps({"protocol_version": 1000, "little_endian": True}),
        "pickle": tree.getvalue(),
        "tensors": dumps(1, (2, 1, torch.FloatTensor)) + np.array([1, count, 1, 0]).tobytes(),
        "storages": dumps(1, (1, "cpu", torch.FloatStorage)) + np.array(count).tobytes() + weight.numpy().tobytes(),
    }
    members["storages"] += dumps([])
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5  # the fraction gives each a PAX header, as in real files
            archive.addfile(info, io.BytesIO(data))
    assert torch.load(path, weights_only=False)["w"].equal(weight)


def save_refused() -> None:
    REFUSED.mkdir()
    joblib.dump(arrays(), REFUSED / "plain.joblib")
    joblib.dump(arrays(), REFUSED / "compressed.joblib", compress=3)
    save_tar(REFUSED / "tar.pth", torch.randn(3))
    with PackageExporter(REFUSED / "package.pt") as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", nn.Linear(2, 2))
    for name, sizes in {"row.pt": (2, 300), "row-alike.pt": (2, 2), "legacy-row.pt": (2, 3)}.items():
        with (REFUSED / name).open("wb") as file:
            for size in sizes:
                torch.save(torch.randn(size), file, _use_new_zipfile_serialization="legacy" not in name)
    with (REFUSED / "row.npz").open("wb") as file:
        np.savez(file, a=np.ones(2))
        np.savez(file, b=np.ones(3))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    for save in (save_plain, save_wrapped, save_unread, save_exported, save_unzipped, save_refused):
        save()


if __name__ == "__main__":
    main()
