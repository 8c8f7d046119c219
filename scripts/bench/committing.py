"""A row that commits a small edit of a large model, on an XFS of its own. It needs root and mkfs.xfs."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors

from bench import pagecache, results, synthetic
from bench.race import race
from bench.timing import Digests, Sample, clock, digests
from harness import mount
from harness.mount import mounted

_LAYERS = 36  # of 116 MiB
_EDITED = "model.layers.1.mlp.up_proj.weight"  # 32 MiB
_EDIT = slice(4 << 20, 12 << 20)


def commit() -> None:
    """committing an 8 MiB edit of a 4 GiB safetensors model on XFS, until the output is on disk"""
    model = synthetic.llama(_LAYERS)
    with _xfs(3 * model.stat().st_size + (1 << 30)) as disk:
        source, out, overlay = disk / model.name, disk / "out.safetensors", disk / "edits"
        shutil.copy(model, source)
        with mounted(source, "--overlay", str(overlay), "--writable") as root:
            np.memmap(root / f"{_EDITED}.bin", np.uint8, "r+")[_EDIT] = 0

        def write(command: list[str | Path], is_edited: bool) -> Sample:
            out.unlink(missing_ok=True)
            _settle(disk)
            pagecache.warm(source)
            free = shutil.disk_usage(disk).free
            seconds, _ = clock(lambda: _run_and_sync([*command, source], out))
            if is_edited:
                results.limit("new disk", (free - shutil.disk_usage(disk).free) / (1 << 20), 32, "MiB")
            return Sample(seconds, source.stat().st_size, _digests(out, is_edited))

        everyone = {
            "cp and sync": lambda: write(["cp", "--reflink=never"], False),
            "tensorfs": lambda: write([mount.binary, "convert", "--overlay", overlay], True),
        }
        race(everyone, _digests(source, False), {"cp and sync": 10})


def _digests(model: Path, is_edited: bool) -> Digests:
    """Those of the edited model: the edit is made here, unless the file is to have it."""
    found: Digests = {}
    with safetensors.safe_open(model, "numpy") as opened:
        for name in opened.offset_keys():
            array = opened.get_tensor(name).reshape(-1).view(np.uint8)
            if name == _EDITED and not is_edited:
                array[_EDIT] = 0
            found |= digests({name: array})
    return found


def _run_and_sync(command: list[str | Path], out: Path) -> None:
    subprocess.check_call([*command, out])
    with out.open("rb") as file:
        os.fsync(file.fileno())


def _settle(disk: Path) -> None:
    """XFS frees a removed file's blocks in the background, and finishes that before it freezes."""
    for flag in ("--freeze", "--unfreeze"):
        subprocess.check_call(["fsfreeze", flag, disk])


@contextlib.contextmanager
def _xfs(size: int) -> Iterator[Path]:
    mount.exit_on_signals()
    with tempfile.TemporaryDirectory(prefix="commit-") as scratch:
        image, disk = Path(scratch, "image"), Path(scratch, "disk")
        disk.mkdir()
        image.touch()
        os.truncate(image, size)
        subprocess.check_call(["mkfs.xfs", "-q", image])
        subprocess.check_call(["mount", "-o", "loop", image, disk])
        try:
            yield disk
        finally:
            subprocess.check_call(["umount", "--lazy", disk])


JOBS = (commit,)
