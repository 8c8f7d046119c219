"""Rows that ask what happens as a model grows: time, the server's memory, and the page cache."""

import contextlib
import functools
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import safetensors
import ztensor

from bench import builds, memory, pagecache, results, synthetic
from bench.contenders import Mount, bins
from bench.peers import PEERS
from bench.race import Contender, alternate, race
from bench.subjects import LLAMA
from bench.timing import Digests, Sample, clock, digests
from harness import same
from harness.mount import mounted

_FEW, _MANY, _MOST = 1000, 100_000, 1_000_000  # tensors
_BYTES_PER_TENSOR = 500
_CACHED_AGAIN_PERCENT = 5
_QUANTIZED = 500_000  # tensors; the header of an adapter for a million would pass the limit of safetensors
_GIB_PER_MILLION = 1.3


def listing() -> None:
    """mount plus ls -f, 100,000 tensors"""
    file = synthetic.many(_MANY)

    def keys(load: Callable[[], list[str]]) -> Sample:
        pagecache.warm(file)
        seconds, names = clock(load)
        return Sample(seconds, len(names), _digest(names))

    everyone: dict[str, Contender] = {
        "safetensors": lambda: keys(lambda: safetensors.safe_open(file, "numpy").keys()),
        "tensorfs": functools.partial(_mount_and_list, file),
        "ztensor": lambda: keys(lambda: ztensor.open(str(file)).keys()),
    }
    race(everyone, _digest(synthetic.names(_MANY)), {"safetensors": 1.0}, "k tensors/s")


def scale_tensors() -> None:
    """mount plus ls -f at ten times the tensors"""
    entrants: dict[str, tuple[Contender, Digests]] = {
        f"{n:,} tensors": (functools.partial(_mount_and_list, synthetic.many(n)), _digest(synthetic.names(n)))
        for n in (_MANY, _MOST)
    }
    small, large = alternate(entrants, "k tensors/s").values()
    results.ratio("a tenth of the tensors", large, small, 1.0)


def memory_tensors() -> None:
    """RssAnon for each further tensor, from 1,000 to 1,000,000"""
    base = min(_footprint(_FEW).values())
    for when, mebibytes in _footprint(_MOST).items():
        results.limit(when, (mebibytes - base) * 2**20 / (_MOST - _FEW), _BYTES_PER_TENSOR, "bytes")


def memory_quantized() -> None:
    """peak memory of mounting a million quantised tensors, with --dequantize and with a LoRA for every weight"""
    base, adapter = synthetic.many_quantized(_QUANTIZED)
    for flags, value in (("--dequantize",), 2), (("--lora", str(adapter)), 3):
        with mounted(base, *flags) as root:
            peak = memory.mebibytes(memory.server(root), "VmHWM") / 1024
            same("the first weight", np.fromfile(root / "layers.0.weight.bin", "<f4").tolist(), [value] * 4)
        results.limit(flags[0], peak * _MOST / _QUANTIZED, _GIB_PER_MILLION, "GiB")


def memory_page_cache() -> None:
    """the share of a raw model that one read leaves in the page cache a second time"""
    if not builds.others:
        print(f"  through bindfs, for comparison: {_cached_again(PEERS['bindfs'].mounted, LLAMA.plain()):.2f} %")
    results.limit("cached under the mount", _cached_again(mounted, LLAMA.file), _CACHED_AGAIN_PERCENT, "%")


def _ls(root: Path) -> bytes:
    return subprocess.check_output(["ls", "-f", root])


def _tensors_in(listed: bytes) -> list[str]:
    return [name.removesuffix(".bin") for name in listed.decode().splitlines() if name.endswith(".bin")]


def _digest(names: Iterable[str]) -> Digests:
    return digests({"names": np.frombuffer("\n".join(sorted(names)).encode(), np.uint8)})


def _mount_and_list(source: Path) -> Sample:
    pagecache.warm(source)
    with contextlib.ExitStack() as stack:
        seconds, listed = clock(lambda: _ls(stack.enter_context(mounted(source))))
    names = _tensors_in(listed)
    return Sample(seconds, len(names), _digest(names))


def _footprint(count: int) -> dict[str, float]:
    """The server's anonymous memory, in MiB."""
    with mounted(synthetic.many(count)) as root:
        server = memory.server(root)
        # The kernel keeps no peak of RssAnon, but that of all resident memory bounds it.
        mounting = memory.mebibytes(server, "VmHWM")

        def browse() -> int:
            same("tensors listed", len(_tensors_in(_ls(root))), count)
            return (root / "__index__.json").read_bytes().count(b'"shape"')

        indexed, samples = memory.sample(server, browse)
    same("tensors in the index", indexed, count)
    return {"at the peak, mounting included": max(mounting, *samples), "after ls -f and reading the index": samples[-1]}


def _cached_again(mount: Mount, source: Path) -> float:
    cached = 0
    with mount(source) as root:
        for name, at in bins(root, LLAMA.spans).items():
            with at.file.open("rb") as file:
                same(repr(name), digests({name: np.fromfile(file, np.uint8, at.size)})[name], LLAMA.digests[name])
                cached += pagecache.cached_bytes(file.fileno())
    return 100 * cached / sum(map(len, LLAMA.spans.values()))


JOBS = (listing, scale_tensors, memory_tensors, memory_quantized, memory_page_cache)
