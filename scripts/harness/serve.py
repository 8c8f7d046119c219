"""A running `tensorfs serve` that is gone afterwards."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import CheckError, mount, same


class Server(NamedTuple):
    url: str  # of the tree's root, with a slash at its end
    pid: int

    @property
    def endpoint(self) -> str:
        return self.url.rsplit("/", 2)[0]

    @property
    def bucket(self) -> str:
        return self.url.rsplit("/", 2)[1]

    def s3_environment(self) -> dict[str, str]:
        """The environment in which an S3 client talks to this server and to nothing else."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        return inherited | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "none",
            "AWS_SECRET_ACCESS_KEY": "none",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNAI_STREAMER_S3_ENDPOINT": self.endpoint,
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        }


@contextlib.contextmanager
def served(source: Path, *flags: str) -> Iterator[Server]:
    """Serves a model on loopback, with an empty cache of its own."""
    mount.exit_on_signals()
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as cache:
        command: list[str | Path] = [mount.binary, "serve", "--cache-dir", cache, *flags, source]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = process.stdout.readline().strip() if process.stdout else ""
                if not url:
                    raise CheckError(f"tensorfs serve exited {process.wait()}")
                yield Server(url, process.pid)
            finally:
                process.terminate()
        same("the server's exit status", process.returncode, 0)
