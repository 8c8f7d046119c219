"""Conversions whose output is gone afterwards."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.mount import tensorfs


@contextlib.contextmanager
def converted(source: Path, name: str, *flags: str) -> Iterator[tuple[Path, str]]:
    """Yields the output's path, in a folder of its own, and what convert said on standard error."""
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as scratch:
        out = Path(scratch, name)
        yield out, tensorfs("convert", source.absolute(), out, *flags).stderr
