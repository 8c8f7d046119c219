"""Writes testdata/deepspeed: a tiny model after two steps on three gloo ranks, at each stage of ZeRO.

The answers are zero_to_fp32.py's. What that script drops or refuses is taken from the live engine.
It runs in the `frameworks` environment, with scripts/requirements/deepspeed.txt added and DS_ACCELERATOR=cpu.
"""

import os
import shutil
import sys
import tempfile
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param, zero_to_fp32
from torch import nn

import answers
from rank_files import answer

FOLDER = answers.TESTDATA / "deepspeed"
RANKS = 3
BF16 = {"bf16": {"enabled": True}}
CASES: dict[str, dict[str, Any]] = {
    "stage1": {"zero_optimization": {"stage": 1}, **BF16},
    "bf16-optimizer": {"zero_optimization": {"stage": 1}, "data_types": {"grad_accum_dtype": "fp32"}, **BF16},
    "stage2": {"zero_optimization": {"stage": 2, "round_robin_gradients": True, "parameter_alignment": True}},
    "stage3": {"zero_optimization": {"stage": 3, "sub_group_size": 10}, **BF16},
}


class Tiny(nn.Module):  # type: ignore[misc]  # torch has no types here
    """Has trained and frozen parameters, tied ones of both kinds, buffers, and a module under two names."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(7, 5)
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.fixed = nn.Linear(5, 5)
        self.fixed.weight.requires_grad_(False)
        self.fixed.register_buffer("shift", torch.randn(5))
        self.again = self.fixed
        self.head = nn.Linear(5, 7, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("counts", torch.arange(3))
        self.register_buffer("scratch", torch.ones(2), persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.head(self.fixed(self.embed(tokens)) * self.gain).float().square().mean()
        return loss


def train(config: dict[str, Any]) -> Any:
    model = Tiny()
    groups = [
        {"params": [p for p in model.parameters() if p.requires_grad and (p.ndim == 2) == big]} for big in (True, False)
    ]
    buckets = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    config = {
        **config,
        "train_micro_batch_size_per_gpu": 2,
        "zero_optimization": {**config["zero_optimization"], **buckets},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.01), config=config)
    for step in range(2):
        engine.backward(engine(torch.tensor([dist.get_rank(), step + 3])))
        engine.step()
    return engine


def run(rank: int, store: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None  # gloo will do, and needs no compiler
    for case, config in CASES.items():
        engine = train(config)
        engine.save_checkpoint(FOLDER / case)
        whole = {}
        if config["zero_optimization"]["stage"] == 1:
            for name, value in engine.module.state_dict(keep_vars=True).items():
                if name.startswith("again."):  # DeepSpeed passes over a module's second name within one parent
                    continue
                if not isinstance(value, nn.Parameter):
                    whole[name] = value.float() if value.is_floating_point() else value
                else:
                    whole[name] = safe_get_full_fp32_param(value) if value.requires_grad else value
        if rank == 0:
            if case != "bf16-optimizer":
                whole |= zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint(FOLDER / case)
            origin = f"deepspeed {deepspeed.__version__}, {RANKS} ranks, {config}"
            answers.write(FOLDER / case, origin, [answer(*pair) for pair in whole.items()])
            for script in (FOLDER / case).glob("*.py"):
                script.unlink()
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(run, (f"{scratch}/store",), RANKS, start_method="fork")
