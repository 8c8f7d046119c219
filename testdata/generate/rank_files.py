"""Writes testdata/ranks: a state dict for each of four gloo ranks, saved as verl does.

The answers are the tensors as they were before PyTorch cut them up. It runs in the `frameworks` environment.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import answers

FOLDER = answers.TESTDATA / "ranks"
RANKS = 4


class Tiny(nn.Module):  # type: ignore[misc]  # torch has no types here
    """Has shards that are uneven and empty, a buffer and a tied head."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(5, 3)
        self.up = nn.Linear(3, 10)
        self.down = nn.Linear(10, 3, bias=False)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("counts", torch.arange(4))


def answer(name: str, tensor: torch.Tensor) -> answers.Answer:
    data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return answers.packed(name, str(tensor.dtype).removeprefix("torch."), tensor.shape, data)


def save(case: str, origin: str, state: Mapping[str, object], whole: Mapping[str, torch.Tensor] | None) -> None:
    (FOLDER / case).mkdir(parents=True, exist_ok=True)
    torch.save(state, FOLDER / case / f"model_world_size_{RANKS}_rank_{dist.get_rank()}.pt")
    if whole and dist.get_rank() == 0:
        answers.write(FOLDER / case, f"torch {torch.__version__}, {origin}", [answer(*pair) for pair in whole.items()])


def save_models(grid: DeviceMesh) -> None:
    whole = Tiny().state_dict()
    model = Tiny()
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    save("fsdp2", "fully_shard", model.state_dict(), whole)

    model = Tiny()
    parallelize_module(model, grid["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    fully_shard(model, mesh=grid["dp"])
    save("fsdp2-tp", "fully_shard over tensor parallelism", model.state_dict(), whole)

    wrapped = FullyShardedDataParallel(Tiny(), device_id=torch.device("cpu"))
    with FullyShardedDataParallel.state_dict_type(wrapped, StateDictType.SHARDED_STATE_DICT):
        save("fsdp1", "FSDP1's ShardedTensors", wrapped.state_dict(), whole)
    with FullyShardedDataParallel.state_dict_type(wrapped, StateDictType.LOCAL_STATE_DICT):
        save("refused/flat", "", wrapped.state_dict(), None)


def save_placements(grid: DeviceMesh) -> None:
    layouts = {
        "blocks": (grid, [Shard(0), Shard(1)], (5, 3)),
        "twice": (grid, [Shard(1), Shard(1)], (2, 5)),
        "hybrid": (grid, [Replicate(), Shard(0)], (3, 2)),
        "strided": (grid, [_StridedShard(1, split_factor=3), Shard(0)], (3, 11, 2)),
        "shuffled": (DeviceMesh("cpu", [[0, 2], [1, 3]]), [Shard(0), Shard(0)], (7,)),
        "scalar": (grid["tp"], [Replicate()], ()),
        "empty": (grid["dp"], [Shard(1)], (0, 3)),
    }
    torch.manual_seed(0)
    whole = {name: torch.randn(shape).bfloat16() for name, (_, _, shape) in layouts.items()}
    state = {
        name: distribute_tensor(whole[name], mesh, places, src_data_rank=None)
        for name, (mesh, places, _) in layouts.items()
    }
    save("placements", "distribute_tensor on 2-D meshes", state, whole)

    save("refused/partial", "", {"w": DTensor.from_local(torch.ones(2), grid, [Partial(), Replicate()])}, None)
    save("refused/plain", "", {"w": torch.full((2,), dist.get_rank())}, None)
    local = torch.full((2,), dist.get_rank())
    save("refused/submesh", "", {"w": DTensor.from_local(local, grid["tp"], [Shard(0)])}, None)


def save_older_meshes(grid: DeviceMesh) -> None:
    """Imitates the fields of earlier versions: a tensor of ranks, and then a layout without `axes`."""
    forms = {
        "tensor": {"mesh": grid.mesh},
        "size": {"_layout": SimpleNamespace(shape=torch.Size([2, 2]))},
        "nested": {"_layout": SimpleNamespace(shape=((1, 2), 2))},
    }
    whole = dict.fromkeys(forms, torch.arange(15).reshape(3, 5))
    state = {name: distribute_tensor(whole[name], grid, [Shard(1), Shard(0)], src_data_rank=None) for name in forms}
    for name, fields in forms.items():
        mesh = SimpleNamespace(**fields, _coordinate_on_dim=list(grid.get_coordinate()))
        state[name]._spec = SimpleNamespace(mesh=mesh, placements=state[name].placements)
    save("older-meshes", "with meshes edited to look like those of earlier versions", state, whole)


def run(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    save_models(grid)
    save_placements(grid)
    save_older_meshes(grid)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(run, (f"{scratch}/store",), RANKS, start_method="fork")
