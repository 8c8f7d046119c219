"""Rows that measure --dequantize: through a mount, in convert, and the server's memory."""

import functools
import hashlib
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import memory, pagecache, results, schemes
from bench.contenders import read_once, through
from bench.race import race
from bench.schemes import Scheme
from bench.subjects import spans_of
from bench.timing import Digests, Sample, clock, digests
from harness import mount, same
from harness.cli import Job
from harness.environment import run_module
from harness.mount import mounted

_MEMORY_LIMIT_MIB = 256
# These schemes store a weight as [in, out], so they have a lower target.
_TRANSPOSED = ("gptq", "gptq_desc_act", "awq")


def _reading(scheme: Scheme) -> Job:
    def row() -> None:
        codes, dense = schemes.checkpoint(scheme)
        spans = spans_of(dense)
        everyone = {
            "stored": through(mounted, dense, spans, read_once),
            "tensorfs": through(lambda source: mounted(source, "--dequantize"), codes, spans, read_once),
        }
        race(everyone, _digests(dense), {"stored": 0.75 if scheme.name in _TRANSPOSED else 0.8})

    row.__name__ = f"dequantize_{scheme.name}"
    row.__doc__ = "first np.fromfile of a layer as bfloat16, against a mount of the same weights stored"
    return row


def _converting(scheme: Scheme, library: str) -> Job:
    def row() -> None:
        codes, dense = schemes.checkpoint(scheme)

        def theirs(out: Path) -> float:
            return float(run_module("frameworks", "bench.library_dequantize", library, codes, out))

        def ours(out: Path) -> float:
            def run() -> list[float]:
                samples = memory.run([mount.binary, "convert", "--dequantize", codes, out])
                subprocess.check_call(["sync"])
                return samples

            seconds, samples = clock(run)
            results.limit("peak RssAnon", max(samples), _MEMORY_LIMIT_MIB, "MiB")
            return seconds

        everyone = {
            name: functools.partial(_write, codes, work) for name, work in {library: theirs, "tensorfs": ours}.items()
        }
        race(everyone, _digests(dense), {library: 2})

    row.__name__ = f"convert_dequantize_{scheme.name}"
    row.__doc__ = f"a layer to bfloat16 on disk, against load, dequantise and save with {library}, once it is imported"
    return row


def _write(source: Path, timed_work: Callable[[Path], float]) -> Sample:
    with tempfile.TemporaryDirectory(prefix="convert-") as scratch:
        out = Path(scratch, "model.safetensors")
        subprocess.check_call(["sync"])  # what others wrote is not to be timed
        pagecache.warm(source)
        seconds = timed_work(out)
        return Sample(seconds, sum(map(len, spans_of(out).values())), _digests(out))


def _digests(model: Path) -> Digests:
    return digests({name: np.memmap(model, np.uint8, "r", at.start, len(at)) for name, at in spans_of(model).items()})


def memory_dequantize() -> None:
    """peak RssAnon while three threads read an AWQ MLP of Llama 3 70B, which has to be transposed"""
    shapes = {"mlp.gate_proj": (28672, 8192), "mlp.up_proj": (28672, 8192), "mlp.down_proj": (8192, 28672)}
    codes, dense = schemes.checkpoint(schemes.AWQ._replace(name="awq_large", shapes=shapes))
    spans = spans_of(dense)

    def check(name: str) -> int:
        want = hashlib.sha256(np.memmap(dense, np.uint8, "r", spans[name].start, len(spans[name])).data).hexdigest()
        with (root / f"{name}.bin").open("rb") as file:
            same(repr(name), hashlib.file_digest(file, "sha256").hexdigest(), want)
            return file.tell()

    with mounted(codes, "--dequantize") as root, ThreadPoolExecutor(len(spans)) as pool:
        memory.watch_reading(root, lambda: sum(pool.map(check, spans)), _MEMORY_LIMIT_MIB)


JOBS = (
    *map(_reading, schemes.ALL),
    _converting(schemes.FP8, "transformers"),
    _converting(schemes.INT4, "compressed-tensors"),
    _converting(schemes.NF4, "bitsandbytes"),
    memory_dequantize,
)
