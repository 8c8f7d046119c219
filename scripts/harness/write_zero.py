"""Writes a safetensors file as the float32 ZeRO stage 3 checkpoint that many ranks would save.

usage: python -m harness.write_zero SOURCE FOLDER RANKS

It leaves out the optimizer's moments, which no reader of the weights touches.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file


def write(tensors: dict[str, torch.Tensor], folder: Path, ranks: int) -> None:
    tag = folder / "global_step1"
    tag.mkdir(parents=True)
    (folder / "latest").write_text(tag.name)
    model = {
        "module": {name: torch.empty(0) for name in tensors},
        "param_shapes": [{name: whole.shape for name, whole in tensors.items()}],
        "buffer_names": [],
        "shared_params": {},
    }
    for rank in range(ranks):
        shares = []
        for whole in tensors.values():
            size = -(-whole.numel() // ranks)
            share = whole.reshape(-1)[rank * size : (rank + 1) * size].float()
            shares += [share, torch.zeros(size - len(share))]
        optimizer = {"zero_stage": 3, "partition_count": ranks, "fp32_flat_groups": [torch.cat(shares)]}
        torch.save(model, tag / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        torch.save({"optimizer_state_dict": optimizer}, tag / f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")


if __name__ == "__main__":
    source, folder, ranks = sys.argv[1:]
    write(load_file(source), Path(folder), int(ranks))
