"""Other FUSE file systems, which serve a model's tensors from plain files or from an archive of them."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.subjects import Subject
from harness import CheckError
from harness.mount import exit_on_signals

_PATIENCE = 60  # seconds


class Peer(NamedTuple):
    command: tuple[str | Path, ...]  # stays in the foreground
    source: Callable[[Subject], Path]

    @contextlib.contextmanager
    def mounted(self, source: Path) -> Iterator[Path]:
        """Yields the root of a fresh mount. The server has ended afterwards."""
        exit_on_signals()
        with tempfile.TemporaryDirectory(prefix="peer-") as scratch, tempfile.TemporaryFile("w+") as log:
            root = Path(scratch)
            server = subprocess.Popen([*self.command, source, root], stdout=log, stderr=log, process_group=0)
            try:
                deadline = time.monotonic() + _PATIENCE
                while not root.is_mount():
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise CheckError(f"{self.command[0]} did not mount {source}: {log.read().strip()}")
                    time.sleep(0.001)
                yield root
            finally:
                # Lazily, since a traceback can hold files open.
                subprocess.run(["fusermount3", "-u", "-z", "-q", root], capture_output=True)
                server.kill()
                server.wait()


def squashfs(subject: Subject, zstd: bool = False) -> Path:
    flags = ("-comp", "zstd", "-Xcompression-level", "3") if zstd else ("-noI", "-noD", "-noF", "-noX")
    # Sparse files and shared duplicates would spare it bytes that the others read.
    common = ("-noappend", "-no-sparse", "-no-duplicates", "-quiet", "-no-progress")
    return subject.form(
        "zstd.squashfs" if zstd else "raw.squashfs",
        lambda path: subprocess.check_call(["mksquashfs", subject.plain(), path, *flags, *common]),
    )


def _tar(subject: Subject) -> Path:
    """ratarmount keeps its index beside the archive, from the first mount on."""
    return subject.form(
        "plain.tar", lambda path: subprocess.check_call(["tar", "cf", path, "-C", subject.plain(), "."])
    )


PEERS = {
    "bindfs": Peer(("bindfs", "-f", "-r", "--no-allow-other"), Subject.plain),
    "squashfuse": Peer(("squashfuse_ll", "-f"), squashfs),
    "ratarmount": Peer((Path(sys.executable).with_name("ratarmount"), "-f"), _tar),
}
