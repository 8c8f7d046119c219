"""Rows that read a model from a web server that answers 30 ms late, beside rclone."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np

from bench import memory, pagecache, peers
from bench.contenders import bins, fromfile
from bench.race import race
from bench.slow_server import NAME
from bench.subjects import DISTILGPT2, LLAMA, Subject, on_both
from bench.timing import Sample, timed
from harness import CHECKOUT
from harness.mount import mounted, tensorfs
from oracles import expected

_PREFIX = CHECKOUT / ".tools/rclone"


def remote_all(subject: Subject) -> None:
    """every tensor over HTTP, with 30 ms added to each request"""
    _race(subject, list(subject.spans))


def remote_one() -> None:
    """one 9 MiB tensor of distilgpt2 over HTTP, from a fresh mount"""
    _race(DISTILGPT2, ["transformer.h.3.mlp.c_fc.weight"])


def remote_hub() -> None:
    """mount plus every tensor of a model in many shards, on a hub that binds its links, against plain addresses"""
    shards = LLAMA.form("shards", lambda to: tensorfs("convert", LLAMA.file, f"{to}/", "--max-shard-size", "16MB"))

    def read(source: str) -> Sample:
        pagecache.warm(shards)
        with contextlib.ExitStack() as stack:
            return timed(lambda: fromfile(bins(stack.enter_context(mounted(source)), LLAMA.spans)))

    with _served(shards, "slow_hub") as address, mock.patch.dict(os.environ, HF_ENDPOINT=address, HF_HUB_OFFLINE=""):
        plain = f"{address}/files/model.safetensors.index.json"
        everyone = {"plain addresses": lambda: read(plain), "tensorfs": lambda: read("hf://o/r")}
        race(everyone, LLAMA.digests, {"plain addresses": 0.9})


def remote_memory() -> None:
    """peak RssAnon while every tensor is read over HTTP"""
    with _served(LLAMA.file) as address, mounted(f"{address}/{NAME}") as root:
        memory.read_all(root, expected(LLAMA.file)["tensors"], 256)


def _race(subject: Subject, names: Sequence[str]) -> None:
    spans = {name: subject.spans[name] for name in names}
    with _served(subject.file) as address:
        rclone = peers.Peer((_rclone(), "mount", "--config=", "--read-only", "--http-url", address), Subject.plain)

        def ours() -> Sample:
            pagecache.warm(subject.file)
            with mounted(f"{address}/{NAME}") as root:
                return timed(lambda: {n: np.fromfile(root / f"{n}.bin", "u1", len(at)) for n, at in spans.items()})

        def theirs() -> Sample:
            pagecache.warm(subject.file)
            with rclone.mounted(Path(":http:")) as root, (root / NAME).open("rb") as file:
                # Its listing is not timed either, and one open file keeps its stream going.
                return timed(
                    lambda: {
                        n: np.fromfile(file, "u1", len(at), offset=at.start - file.tell()) for n, at in spans.items()
                    }
                )

        race({"rclone": theirs, "tensorfs": ours}, {name: subject.digests[name] for name in names}, {"rclone": 1.3})


def _rclone() -> Path:
    program = _PREFIX / "bin/rclone"
    if not program.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", _PREFIX, "-c", "conda-forge", "rclone"], check=True)
    return program


@contextlib.contextmanager
def _served(file: Path, module: str = "slow_server") -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-P", "-m", f"bench.{module}", file], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


JOBS = (*on_both(remote_all), remote_one, remote_hub, remote_memory)
