"""Rows that measure the server's peak anonymous memory, which leaves out the page cache."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from answers import Answer
from bench import results, synthetic
from bench.timing import T
from harness import same
from harness.clients import sha256
from harness.mount import mounted, read_json
from oracles import expected

_INTERVAL = 0.005  # seconds between samples


def memory_raw() -> None:
    """peak RssAnon while every tensor of a 4 GiB raw model is read"""
    _measure(synthetic.llama(layers=36), limit_mib=64)


def memory_zstd() -> None:
    """peak RssAnon while a 2 GiB zstd part is decoded and read"""
    _measure(synthetic.zstd_part(gibibytes=2), limit_mib=256)


def _measure(model: Path, limit_mib: int) -> None:
    tensors = expected(model)["tensors"]
    with mounted(model) as root:
        read_all(root, tensors, limit_mib)


def read_all(root: Path, tensors: list[Answer], limit_mib: int) -> None:
    """Reads and checks each tensor of a mount, and prints its server's peak RssAnon."""

    def read() -> int:
        for want in tensors:
            array = np.fromfile(root / f"{want['name']}.bin", np.uint8, want["nbytes"])
            same(repr(want["name"]), sha256(array), want["sha256"])
        return sum(want["nbytes"] for want in tensors)

    watch_reading(root, read, limit_mib)


def watch_reading(root: Path, read: Callable[[], int], limit_mib: int) -> None:
    """Prints the peak RssAnon of a mount's server during `read`, which returns how many bytes it read."""
    size, samples = sample(server(root), read)
    print(f"  read {size / 2**30:.2f} GiB; RssAnon was {samples[0]:.1f} MiB in the first of {len(samples)} samples")
    results.limit("peak RssAnon", max(samples), limit_mib, "MiB")


def sample(pid: int, work: Callable[[], T]) -> tuple[T, list[float]]:
    """What `work` returns, and the RssAnon of a process, in MiB, from before it until after it."""
    samples = [mebibytes(pid, "RssAnon")]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_INTERVAL):
            samples.append(mebibytes(pid, "RssAnon"))

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            result = work()
        finally:
            done.set()
        watcher.result()
    return result, [*samples, mebibytes(pid, "RssAnon")]


def run(command: list[str | Path], stdout: int = subprocess.DEVNULL, status: int = 0) -> list[float]:
    """Runs a command that must end with `status`, and returns samples of its RssAnon, in MiB."""
    samples = []
    with subprocess.Popen(command, stdout=stdout) as process:
        while process.poll() is None:
            with contextlib.suppress(KeyError):  # a process that has just ended has no sizes
                samples.append(mebibytes(process.pid, "RssAnon"))
            time.sleep(_INTERVAL)
    same(f"exit status of {command[0]}", process.returncode, status)
    return samples


def server(root: Path) -> int:
    """The id of the process that serves a mount."""
    return int(read_json(root / ".tensorfs/status.json")["pid"])


def mebibytes(pid: int, field: str) -> float:
    """A size in the kernel's status of a process."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[field].removesuffix("kB")) / 1024


JOBS = (memory_raw, memory_zstd)
