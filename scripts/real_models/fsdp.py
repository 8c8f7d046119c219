"""A small Llama, trained under FSDP2 on two ranks and saved with DCP, loads through the safetensors view.

Run as a program, it trains or loads: python -m real_models.fsdp train|load FOLDER
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import same
from harness.clients import sha256
from harness.environment import run_module
from harness.mount import mounted, read_json

_RANKS, _STEPS = 2, 3
_TOKENS = [[3, 14, 15, 92, 65, 35, 89, 79]]


def fsdp_checkpoint() -> None:
    """transformers on the view of a checkpoint that two ranks saved, against the model as they had it"""
    with tempfile.TemporaryDirectory() as scratch:
        step = Path(scratch, "step")
        before, want = run_module("frameworks", __name__, "train", step).split()
        same("training changed the logits", before != want, True)
        with mounted(step) as root:
            same("format", read_json(root / "__index__.json")["format"], "dcp")
            got = run_module("frameworks", __name__, "load", root / ".tensorfs/safetensors").strip()
    same("logits", got, want)
    print(f"  the same logits bit for bit, after {_STEPS} steps on {_RANKS} ranks")


def _logits(model: Any) -> str:
    import torch  # only in the frameworks environment

    torch.set_num_threads(1)
    with torch.no_grad():
        return sha256(model.eval()(torch.tensor(_TOKENS)).logits.numpy())


def _train(rank: int, folder: Path) -> None:
    """Prints the logits before and after, as the sharded model itself computes them."""
    import torch
    from torch.distributed import destroy_process_group, init_process_group
    from torch.distributed.checkpoint.state_dict import get_model_state_dict
    from torch.distributed.checkpoint.state_dict_saver import save
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from transformers import AutoConfig, AutoModelForCausalLM

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    init_process_group("gloo", init_method=f"file://{folder}.ranks", rank=rank, world_size=_RANKS)
    torch.manual_seed(0)
    sizes = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 75, "num_attention_heads": 4}  # some are odd
    model: Any = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", num_hidden_layers=2, **sizes))
    logits, mesh = [_logits(model)], init_device_mesh("cpu", (_RANKS,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.01)
    torch.manual_seed(1 + rank)
    for batch in torch.randint(sizes["vocab_size"], (_STEPS, 2, 16)):
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    save(get_model_state_dict(model), checkpoint_id=folder)
    logits.append(_logits(model))
    if rank == 0:
        model.config.save_pretrained(folder)
        print(*logits)
    destroy_process_group()


def _main(task: str, folder: str) -> None:
    from torch.multiprocessing.spawn import spawn
    from transformers import AutoModelForCausalLM

    if task == "train":
        spawn(_train, (Path(folder),), _RANKS)
    else:
        print(_logits(AutoModelForCausalLM.from_pretrained(folder, local_files_only=True)))


JOBS = (fsdp_checkpoint,)

if __name__ == "__main__":
    _main(*sys.argv[1:])
