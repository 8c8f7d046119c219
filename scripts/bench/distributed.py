"""Rows on PyTorch Distributed Checkpoints: a million chunks, reading pieces, and converting."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import memory, pagecache, results, synthetic
from bench.contenders import bins, fromfile, read_once, through
from bench.race import Contender, alternate, race
from bench.subjects import LLAMA, Subject
from bench.timing import Digests, Sample, clock, digests, timed
from harness import models, mount, same
from harness.environment import python_of, run_module
from harness.mount import index, mounted

_MANY_RANKS = 1024
_BYTES_PER_CHUNK = 500
_ROWS, _COLUMNS = 0, 1


def _checkpoint(subject: Subject, ranks: int, axis: int) -> Path:
    def write(folder: Path) -> None:
        run_module("frameworks", "harness.write_dcp", subject.file, folder, str(ranks), str(axis))

    return subject.form(f"dcp-{ranks}-ranks-axis-{axis}", write)


def _tiny(count: int) -> Subject:
    """Tensors with one short row for each of many ranks."""

    def write(path: Path) -> None:
        values = np.random.default_rng(0).standard_normal((count, _MANY_RANKS, 8), np.float32)
        save_file({f"model.layers.{n}.mlp.up_proj.weight": values[n] for n in range(count)}, path)

    return Subject("tiny", lambda: models.kept(f"tiny-{count}.safetensors", write))


def _digests(subject: Subject) -> Digests:
    return digests({name: subject.read(name) for name in subject.spans})


def dcp_mount() -> None:
    """mount plus the index of a DCP of 1,024 ranks, with 1,000 tensors against 100"""

    def entrant(count: int) -> tuple[Contender, Digests]:
        folder = _checkpoint(_tiny(count), _MANY_RANKS, _ROWS)

        def contender() -> Sample:
            pagecache.warm(folder / ".metadata")
            with contextlib.ExitStack() as stack:
                seconds, (root, listed) = clock(lambda: (at := stack.enter_context(mounted(folder)), index(at)))
                peak = memory.mebibytes(memory.server(root), "VmHWM") * 2**20 / (count * _MANY_RANKS)
            same("tensors in the index", len(listed), count)
            if count == 1000:
                results.limit("peak memory for each chunk", peak, _BYTES_PER_CHUNK, "bytes")
            return Sample(seconds, count * _MANY_RANKS, {})

        return contender, {}

    small, large = alternate({f"{count:,} tensors": entrant(count) for count in (100, 1000)}, "k chunks/s").values()
    results.ratio("a tenth of the chunks", large, small, 0.9)


def dcp_few_files() -> None:
    """every tensor of that DCP of a million chunks under ulimit -n 256, against the usual limit"""
    subject = _tiny(1000)
    folder = _checkpoint(subject, _MANY_RANKS, _ROWS)

    def read(most_files: int | None) -> Sample:
        pagecache.warm(folder)
        with mounted(folder, most_files=most_files) as root:
            sample = timed(lambda: fromfile(bins(root, subject.spans)))
        return sample._replace(amount=len(subject.spans) * _MANY_RANKS)

    everyone = {"the usual limit": functools.partial(read, None), "tensorfs": functools.partial(read, 256)}
    race(everyone, _digests(subject), {"the usual limit": 0.5}, "k chunks/s")


def dcp_rows() -> None:
    """np.fromfile of the Llama-like model, cut by rows across 8 ranks, against a mount of its safetensors file"""
    _race_stored(8, _ROWS, 0.9)


def dcp_short_rows() -> None:
    """the same across 64 ranks, whose pieces are shorter than a request"""
    _race_stored(64, _ROWS, 0.9)


def dcp_columns() -> None:
    """the same, cut by columns across 8 ranks"""
    _race_stored(8, _COLUMNS, 0.5)


def _race_stored(ranks: int, axis: int, target: float) -> None:
    sources = {"stored": LLAMA.file, "tensorfs": _checkpoint(LLAMA, ranks, axis)}
    everyone = {name: through(mounted, source, LLAMA.spans, read_once) for name, source in sources.items()}
    race(everyone, LLAMA.digests, {"stored": target})


def dcp_convert() -> None:
    """a DCP of 1 GiB and 8 ranks to one file, on tmpfs, against dcp_to_torch_save without Python's start"""
    subject = Subject("llama", lambda: synthetic.llama(layers=9))
    with tempfile.TemporaryDirectory(prefix="convert-", dir="/dev/shm") as scratch:
        folder = shutil.copytree(_checkpoint(subject, 8, _ROWS), Path(scratch, "step"))

        def finish(seconds: float, out: Path) -> Sample:
            with mounted(out) as root:
                found = {name: digests(fromfile({name: at}))[name] for name, at in bins(root, subject.spans).items()}
            out.unlink()
            return Sample(seconds, subject.file.stat().st_size, found)

        def ours() -> Sample:
            out = Path(scratch, "model.safetensors")
            seconds, taken = clock(lambda: memory.run([mount.binary, "convert", folder, out]))
            results.limit("peak RssAnon", max(taken), 256, "MiB")
            return finish(seconds, out)

        def theirs() -> Sample:
            out, report = Path(scratch, "model.pt"), Path(scratch, "seconds")
            with report.open("wb") as file:
                _, taken = clock(lambda: memory.run([python_of("frameworks"), "-c", _JOIN, folder, out], file.fileno()))
            print(f"  dcp_to_torch_save's peak RssAnon: {max(taken):.0f} MiB")
            return finish(float(report.read_text()), out)

        race({"dcp_to_torch_save": theirs, "tensorfs": ours}, subject.digests, {"dcp_to_torch_save": 2})


_JOIN = """
import sys, time
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
start = time.perf_counter()
dcp_to_torch_save(*sys.argv[1:])
print(time.perf_counter() - start)
"""

JOBS = (dcp_mount, dcp_few_files, dcp_rows, dcp_short_rows, dcp_columns, dcp_convert)
