"""Rows that read the pieces of PyTorch Distributed Checkpoints."""

from pathlib import Path

from bench.contenders import read_once, through
from bench.race import race
from bench.subjects import LLAMA, Subject
from harness.environment import run_module
from harness.mount import mounted

_ROWS, _COLUMNS = 0, 1


def _checkpoint(subject: Subject, ranks: int, axis: int) -> Path:
    def write(folder: Path) -> None:
        run_module("frameworks", "harness.write_dcp", subject.file, folder, str(ranks), str(axis))

    return subject.form(f"dcp-{ranks}-ranks-axis-{axis}", write)


def dcp_rows() -> None:
    """np.fromfile of the Llama-like model, cut by rows across 8 ranks, against a mount of its safetensors file"""
    _race_stored(8, _ROWS, 0.9)


def dcp_short_rows() -> None:
    """the same across 64 ranks, whose pieces are shorter than a request"""
    _race_stored(64, _ROWS, 0.9)


def dcp_columns() -> None:
    """the same, cut by columns across 8 ranks"""
    _race_stored(8, _COLUMNS, 0.6)


def _race_stored(ranks: int, axis: int, target: float) -> None:
    sources = {"stored": LLAMA.file, "tensorfs": _checkpoint(LLAMA, ranks, axis)}
    everyone = {name: through(mounted, source, LLAMA.spans, read_once) for name, source in sources.items()}
    race(everyone, LLAMA.digests, {"stored": target})


JOBS = (dcp_rows, dcp_short_rows, dcp_columns)
