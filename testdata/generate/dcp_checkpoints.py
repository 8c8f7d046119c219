# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "safetensors", "torch==2.16.0", "zstandard==0.26.0"]
# ///
"""Writes testdata/dcp/ with torch.distributed.checkpoint on four gloo ranks. The answers are the whole tensors."""

import dataclasses
import os
import pickle
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed import destroy_process_group, init_process_group
from torch.distributed.checkpoint import FileSystemWriter, HuggingFaceStorageWriter
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.multiprocessing.spawn import spawn

import answers

FOLDER = Path("dcp")  # relative, since .metadata records it
RANKS = 4
ORIGIN = f"torch {torch.__version__.partition('+')[0]}, distributed.checkpoint, {RANKS} gloo ranks"
ITEMS = {"step": 7, "betas": [0.9, 0.95], "name": "run"}


@dataclasses.dataclass
class Extended(Metadata):  # type: ignore[misc, unused-ignore]  # where torch is not installed
    """A class and a field of a trainer's own, as Megatron has."""

    mcore_data: Any = None


def _answer(name: str, whole: Tensor) -> answers.Answer:
    dtype, shape = str(whole.dtype).removeprefix("torch."), list(whole.shape)
    if whole.dtype == torch.float4_e2m1fn_x2:
        dtype, shape[-1] = "float4_e2m1fn", 2 * shape[-1]
    return answers.packed(name, dtype, shape, whole.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())


def _write(rank: int, meeting: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    line, square = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2))
    wholes = {
        "rows": torch.randn(10, 3),
        "few_rows": torch.randn(2, 3).half(),
        "columns": torch.randn(3, 8).bfloat16(),
        "tiles": torch.randint(99, (2, 5, 3)),
        "transposed": torch.randn(3, 4).T,
        "scalar": torch.tensor(0.5),
        "empty": torch.zeros(0, 3),
        "pairs": torch.randint(256, (2, 3), dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    }
    cuts = {"rows": [0], "few_rows": [0], "columns": [1], "tiles": [2, 1]}
    state: dict[str, Any] = dict(wholes)
    for name, axes in cuts.items():
        state[name] = distribute_tensor(wholes[name], square if len(axes) > 1 else line, [Shard(n) for n in axes])

    def case(name: str, keys: Sequence[str], writer: Any, items: Mapping[str, Any] | None = None) -> None:
        save({**{key: state[key] for key in keys}, **(items or {})}, storage_writer=writer)
        if rank == 0:
            plain = {key: value for key, value in (items or {}).items() if key in ITEMS}
            answers.write(FOLDER / name, ORIGIN, [_answer(key, wholes[key]) for key in keys], metadata=plain)

    case("boxes", list(wholes), FileSystemWriter(FOLDER / "boxes"), {**ITEMS, "rng": (torch.ones(2), 5)})
    compressed = FileSystemWriter(FOLDER / "zstd", _extensions=[ZStandard()])
    case("zstd", ["rows", "columns", "transposed"], compressed, {"step": ITEMS["step"]})
    groups = {"rows": 1, "few_rows": 1, "scalar": 1, "columns": 2, "tiles": 2}
    shards = HuggingFaceStorageWriter(str(FOLDER / "shards"), fqn_to_index_mapping=groups, save_distributed=True)
    case("shards", list(groups), shards)
    case("extended", ["few_rows"], FileSystemWriter(FOLDER / "extended"))

    # These are refused, and have no answers.
    few = {"few_rows": state["few_rows"]}
    save(few, storage_writer=FileSystemWriter(FOLDER / "per-rank"), use_collectives=False)
    bare = FileSystemWriter(FOLDER / "bare", serialization_format=SerializationFormat.SAFETENSORS)
    save(few, storage_writer=bare)
    destroy_process_group()


def _extend(index: Path) -> None:
    """Megatron's extra data refers to the same objects again."""
    plain = pickle.loads(index.read_bytes())
    again = [*plain.storage_data.items(), plain.state_dict_metadata["few_rows"].chunks]
    index.write_bytes(pickle.dumps(Extended(**{"mcore_data": again, **vars(plain)})))


if __name__ == "__main__":
    os.chdir(answers.TESTDATA)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        spawn(_write, (f"{scratch}/ranks",), RANKS)
    _extend(FOLDER / "extended/.metadata")
