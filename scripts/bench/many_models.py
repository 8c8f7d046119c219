"""Rows on mount --all: a folder of 10,000 checkpoints, and reads beside a single mount's."""

import contextlib
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import memory, results
from bench.race import race
from bench.timing import Sample, clock
from harness import models, same
from harness.mount import mounted

_STEPS = 10_000


def _run() -> Path:
    def write(folder: Path) -> None:
        for step in range(_STEPS):
            (at := folder / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
            save_file({f"w{n}": np.full(64, step, np.int32) for n in range(20)}, at / "model.safetensors")
            (at / "config.json").write_text("{}")

    return models.kept(f"run-{_STEPS}-steps", write)


def all_listing() -> None:
    """mount --all plus ls of 10,000 checkpoints, against find on their folder"""
    run = _run()

    def find() -> Sample:
        return Sample(clock(lambda: subprocess.check_output(["find", run]))[0], _STEPS, {})

    def ours() -> Sample:
        with contextlib.ExitStack() as stack:
            seconds, listed = clock(lambda: subprocess.check_output(["ls", stack.enter_context(mounted(run, "--all"))]))
        same("checkpoints listed", len(listed.split()), _STEPS)
        return Sample(seconds, _STEPS, {})

    race({"find": find, "tensorfs": ours}, {}, {"find": 0.33}, "k models/s")


def all_memory() -> None:
    """peak RssAnon and descriptors while one tensor of each of those checkpoints is read"""

    def read() -> int:
        for step in range(_STEPS):
            same("the value", np.fromfile(root / f"checkpoint-{step}/w7.bin", np.int32, 64)[-1], step)
            if step % 100 == 99:
                results.limit("descriptors", len(list(Path(f"/proc/{pid}/fd").iterdir())), 256, "files")
        return 256 * _STEPS

    with mounted(_run(), "--all") as root:
        pid = memory.server(root)
        memory.watch_reading(root, read, 256)


JOBS = (all_listing, all_memory)
