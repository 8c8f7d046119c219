"""A tensor's norm over the steps of a Trainer run that is still going, from one mount.

Run as a program, it trains, and waits for a line after each checkpoint: python -m real_models.trainer BASE RUN
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from harness import WORK, same
from harness.environment import python_of
from harness.mount import mounted

_WEIGHT, _STEPS, _EVERY = "transformer.h.5.mlp.c_proj.weight", 24, 3
_PROMISED = 2  # seconds until a checkpoint appears


def trainer_run() -> None:
    """each checkpoint of a running Trainer appears under mount --all, with the weights that it had at that step"""
    from harness import models  # it needs ztensor, which the frameworks environment lacks

    norms: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as run, mounted(run, "--all") as root:
        base = models.snapshot(models.DISTILGPT2)
        command: list[str | Path] = [python_of("frameworks"), "-P", "-m", __name__, base, run]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as trainer:
            assert trainer.stdin and trainer.stdout
            for step, want in map(json.loads, trainer.stdout):
                time.sleep(_PROMISED)
                same("checkpoints in the mount", len(list(root.glob("checkpoint-*"))), step // _EVERY)
                norms[step] = _norm(np.load(root / f"checkpoint-{step}/.tensorfs/npy/{_WEIGHT}.npy"))
                same(f"the norm at step {step}", norms[step], want)
                trainer.stdin.write(b"\n")
    same("the last step", max(norms), _STEPS)
    _plot(norms, WORK / "norm.png")


def _norm(weight: Any) -> float:
    return float(np.sqrt(np.square(weight, dtype=np.float64).sum()))


def _plot(norms: dict[int, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="norm", title=_WEIGHT, xticks=list(norms))
    axes.plot(list(norms), list(norms.values()), "o-")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"  drew {path}")


def _train(base: str, run: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM, PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    model = AutoModelForCausalLM.from_pretrained(base).requires_grad_(False)
    weight = model.get_parameter(_WEIGHT).requires_grad_(True)

    def on_save(_: Any, state: Any, *__: Any, **___: Any) -> None:
        print(json.dumps([state.global_step, _norm(weight.detach().numpy())]), flush=True)
        input()

    callback = TrainerCallback()
    callback.on_save = on_save
    settings = TrainingArguments(
        run, max_steps=_STEPS, save_steps=_EVERY, learning_rate=5e-3, disable_tqdm=True, use_cpu=True
    )
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.arange(1000, 1512).reshape(-1, 8)]
    trainer = Trainer(model, settings, train_dataset=rows, callbacks=[callback])
    trainer.remove_callback(PrinterCallback)
    trainer.train()


JOBS = (trainer_run,)

if __name__ == "__main__":
    _train(*sys.argv[1:])
