"""Real mounts that are gone afterwards, whatever happened in between."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import TENSORFS, CheckError

binary = TENSORFS  # the benchmark switches it between builds


class CommandError(CheckError):
    """A tensorfs command failed."""

    def __init__(self, command: str, status: int, message: str) -> None:
        super().__init__(f"tensorfs {command} exited {status}: {message.strip()}")
        self.status = status


def tensorfs(command: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    words = [binary, command, *arguments]
    run = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=120)
    if run.returncode:
        raise CommandError(command, run.returncode, run.stderr)
    return run


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def index(root: Path) -> dict[str, Any]:
    """The entries of a mount's index, by tensor name."""
    return {entry["name"]: entry for entry in read_json(root / "__index__.json")["tensors"]}


def exit_on_signals() -> None:
    """Left to their default, SIGTERM and SIGHUP would end the process without unmounting."""
    for fatal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(fatal, lambda number, _: sys.exit(128 + number))


@contextlib.contextmanager
def mounted(source: Path | str, *flags: str) -> Iterator[Path]:
    """Yields the root of a fresh mount of a path or an address, with an empty cache of its own."""
    exit_on_signals()
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as scratch:
        root = Path(scratch, "mnt")
        try:
            tensorfs(
                "mount",
                "--cache-dir",
                Path(scratch, "cache"),
                *flags,
                source if isinstance(source, str) else source.absolute(),
                root,
            )
            yield root
            tensorfs("unmount", root)
        except BaseException:
            # Lazily, since a traceback can hold files open, and without relying on the program under test.
            subprocess.run(["fusermount3", "-u", "-z", "-q", root], capture_output=True)
            raise
