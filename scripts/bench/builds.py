"""The tensorfs binaries that are measured, and whose turn it is."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import CHECKOUT, TENSORFS, CheckError, models, mount


class Build(NamedTuple):
    name: str
    binary: Path


ours = Build("this checkout", TENSORFS)
others: list[Build] = []


def find(name: str) -> Build:
    """The binary at a path, or else that of a commit, which is built once and kept."""
    if Path(name).is_file() and os.access(name, os.X_OK):
        return Build(name, Path(name).resolve())
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    found = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)
    if found.returncode:
        raise CheckError(f"{name} is neither a program nor a commit")
    commit = found.stdout.strip()
    return Build(name, models.kept(f"tensorfs-{commit}", lambda path: _compile(commit, path)))


def _compile(commit: str, binary: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="source-") as source:
        archive = Path(source, "source.tar")
        subprocess.check_call(["git", "archive", "--output", archive, commit], cwd=CHECKOUT)
        shutil.unpack_archive(archive, source)
        command: list[str | Path] = ["go", "build", "-buildvcs=false", "-o", binary, "./cmd/tensorfs"]
        subprocess.check_call(command, cwd=source, env=os.environ | {"CGO_ENABLED": "0"})


def schedule(rounds: int) -> list[int]:
    """Whose turns follow each other: 0 is ours, and the others count from 1. Each round starts with the next build."""
    count = 1 + len(others)
    return [(first + n) % count for first in range(rounds) for n in range(count)]


def turns(rounds: int) -> Iterator[None]:
    """Yields once for each turn, in which the harness runs that turn's binary."""
    for n in schedule(rounds):
        mount.binary = [ours, *others][n].binary
        yield
