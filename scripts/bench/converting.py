"""Rows that convert a warm 2 GiB safetensors model without compression, until the output is on disk."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import safetensors

from bench import memory, pagecache, results, synthetic
from bench.race import race
from bench.timing import Digests, Sample, clock, digests
from harness import mount
from harness.mount import index, mounted


def convert_zt() -> None:
    """raw conversion of a 2 GiB safetensors model to .zt"""
    _measure("model.zt")


def convert_safetensors() -> None:
    """raw conversion of a 2 GiB safetensors model to .safetensors"""
    _measure("model.safetensors")


def _measure(name: str) -> None:
    source = synthetic.llama(layers=18)
    with safetensors.safe_open(source, "numpy") as opened:
        want = {key: digests({key: opened.get_tensor(key)})[key] for key in opened.offset_keys()}

    def write(command: list[str | Path], limit_mib: int | None = None) -> Sample:
        with tempfile.TemporaryDirectory(prefix="convert-") as scratch:
            out = Path(scratch, name)
            subprocess.check_call(["sync"])  # what others wrote is not to be timed
            pagecache.warm(source)
            seconds, taken = clock(lambda: _run_and_sync([*command, source, out]))
            if limit_mib:
                results.limit("peak RssAnon", max(taken), limit_mib, "MiB")
            return Sample(seconds, source.stat().st_size, _digests(out))

    everyone = {
        "cp and sync": lambda: write(["cp", "--reflink=never"]),
        "tensorfs": lambda: write([mount.binary, "convert"], limit_mib=256),
    }
    race(everyone, want, {"cp and sync": 0.8})


def _run_and_sync(command: list[str | Path]) -> list[float]:
    """Returns samples of the command's RssAnon, in MiB."""
    samples = memory.run(command)
    subprocess.check_call(["sync"])
    return samples


def _digests(model: Path) -> Digests:
    with mounted(model) as root:
        return {name: digests({name: np.fromfile(root / f"{name}.bin", np.uint8)})[name] for name in index(root)}


JOBS = (convert_zt, convert_safetensors)
