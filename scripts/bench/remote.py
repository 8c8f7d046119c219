"""Rows that read a model from a web server that answers 30 ms late, beside rclone."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import pagecache, peers
from bench.race import race
from bench.slow_server import NAME
from bench.subjects import Subject, on_both
from bench.timing import Sample, timed
from harness import CHECKOUT
from harness.mount import mounted

_PREFIX = CHECKOUT / ".tools/rclone"


def remote_all(subject: Subject) -> None:
    """every tensor over HTTP, with 30 ms added to each request"""
    spans = subject.spans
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

        race({"rclone": theirs, "tensorfs": ours}, subject.digests, {"rclone": 1.3})


def _rclone() -> Path:
    program = _PREFIX / "bin/rclone"
    if not program.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", _PREFIX, "-c", "conda-forge", "rclone"], check=True)
    return program


@contextlib.contextmanager
def _served(file: Path) -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-P", "-m", "bench.slow_server", file], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


JOBS = on_both(remote_all)
