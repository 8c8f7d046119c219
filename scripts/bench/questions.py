"""Rows that run `stats` and `diff` on a warm 2 GiB bfloat16 model, against numpy in float64 with `safetensors`."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors import safe_open

from bench import memory, pagecache, results, synthetic
from bench.race import race
from bench.timing import Sample, clock
from harness import figures, mount

_LAYERS = 18

Answers = Mapping[str, figures.Figures | None]


def stats_bfloat16() -> None:
    """stats of a 2 GiB bfloat16 model, against numpy in float64 with safetensors"""
    model = synthetic.llama(_LAYERS)

    def work() -> Answers:
        with safe_open(model, "numpy") as opened:
            return {name: figures.stats(opened.get_tensor(name)) for name in opened.offset_keys()}

    _measure("stats", [model], work, rows="tensors", status=0)


def diff_bfloat16() -> None:
    """diff of that model and a copy with noise in every tensor, against the same"""
    before, after = synthetic.llama(_LAYERS), synthetic.tuned_llama(_LAYERS)

    def work() -> Answers:
        with safe_open(before, "numpy") as a, safe_open(after, "numpy") as b:
            return {name: figures.changes(a.get_tensor(name), b.get_tensor(name)) for name in a.offset_keys()}

    _measure("diff", [before, after], work, rows="changed", status=1)


def _measure(command: str, sources: list[Path], work: Callable[[], Answers], rows: str, status: int) -> None:
    size = sum(source.stat().st_size for source in sources)
    want: dict[str, figures.Figures | None] = {}
    reports: list[bytes] = []

    def warm() -> None:
        for source in sources:
            pagecache.warm(source)

    def numpy() -> Sample:
        warm()
        seconds, answers = clock(work)
        want.update(answers)
        return Sample(seconds, size, {})

    def tensorfs() -> Sample:
        warm()
        with tempfile.TemporaryFile() as out:
            arguments: list[str | Path] = [mount.binary, command, "--json", *sources]
            seconds, samples = clock(lambda: memory.run(arguments, out.fileno(), status))
            results.limit("peak RssAnon", max(samples), 256, "MiB")
            out.seek(0)
            reports.append(out.read())
        return Sample(seconds, size, {})

    # Sums differ in their last digits, so they are compared by value and not by digest.
    race({"numpy": numpy, "tensorfs": tensorfs}, {}, {"numpy": 3})
    answers = want or work()  # numpy takes no part in a race between builds
    for report in reports:
        figures.check(json.loads(report)[rows], answers)


JOBS = (stats_bfloat16, diff_bfloat16)
