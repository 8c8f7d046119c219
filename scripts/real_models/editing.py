"""An attention head of distilgpt2, zeroed through a writable mount and in torch.

Run as a program, it prints logits: python -m real_models.editing FOLDER [zeroed]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness import same
from harness.environment import run_module
from harness.mount import mounted, tensorfs

_WEIGHT, _SHAPE, _HEAD = "transformer.h.2.attn.c_proj.weight", (768, 768), slice(5 * 64, 6 * 64)


def edit_head() -> None:
    """zeroing a head through np.memmap changes the logits as it does in torch, in the view and in the committed file"""
    from harness import models  # it needs ztensor, which the frameworks environment lacks

    base = models.snapshot(models.DISTILGPT2)
    before, want = (run_module("frameworks", __name__, base, *edit) for edit in ((), ("zeroed",)))
    same("the edit changes the logits", want != before, True)
    with tempfile.TemporaryDirectory() as scratch:
        edits, out = Path(scratch, "edits"), Path(scratch, "out")
        with mounted(base, "--overlay", str(edits), "--writable") as root:
            np.memmap(root / f"{_WEIGHT}.bin", "f4", "r+", shape=_SHAPE)[_HEAD] = 0
            same("logits from the view", run_module("frameworks", __name__, root / ".tensorfs/safetensors"), want)
        tensorfs("convert", base, f"{out}/", "--overlay", edits)
        same("logits from the committed file", run_module("frameworks", __name__, out), want)


def _logits(folder: str, *edit: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    if edit:
        model.get_parameter(_WEIGHT)[_HEAD] = 0
    json.dump(model(torch.arange(100, 110)[None]).logits[0, -1].tolist(), sys.stdout)


JOBS = (edit_head,)

if __name__ == "__main__":
    _logits(*sys.argv[1:])
