"""distilgpt2 as `torch.save` writes it, compared with what `torch.load` gives.

Run as a program, it writes one such file: python -m real_models.pytorch KIND FOLDER TARGET
"""

import json
import sys
from pathlib import Path

from harness import models, same
from harness.clients import check_tree
from harness.environment import run_module
from harness.mount import index, mounted


def torch_zip() -> None:
    """distilgpt2's state dict as torch.save writes it"""
    _check("zip")


def torch_legacy() -> None:
    """distilgpt2's state dict in PyTorch's legacy format"""
    _check("legacy")


def torch_training() -> None:
    """distilgpt2 with the state of AdamW after one step"""
    _check("training", "model.")


def _check(kind: str, prefix: str = "") -> None:
    folder = models.snapshot(models.DISTILGPT2)
    name = f"distilgpt2-{folder.name[:12]}-{kind}.pt"
    model = models.kept(name, lambda path: run_module("frameworks", __name__, kind, folder, path))
    case = json.loads(run_module("frameworks", "oracles.torch", model, "--trusted"))  # written just above
    with mounted(model) as root:
        check_tree(root, case)
        tied = {frozenset((name, entry["tied_to"])) for name, entry in index(root).items() if "tied_to" in entry}
        same("tied weights", tied, {frozenset((f"{prefix}lm_head.weight", f"{prefix}transformer.wte.weight"))})


def _write(kind: str, folder: Path, target: Path) -> None:
    import torch  # only in the frameworks environment
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder)
    tree = model.state_dict()
    if kind == "training":
        optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.arange(16)[None]
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        tree = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1, "loss": loss.item()}
    torch.save(tree, target, _use_new_zipfile_serialization=kind != "legacy")


JOBS = (torch_zip, torch_legacy, torch_training)

if __name__ == "__main__":
    _write(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
