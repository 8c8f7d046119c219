"""Runs a row under several builds in turn, and tells how ours compares with the others."""

import contextlib
import math
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence

from bench import builds, race, results
from harness import CheckError, mount, same
from harness.cli import Job

_TOLERATED = 1.1  # times the other build's time or size
_MOST_UNTIMED_ROUNDS = 5  # sizes vary less than times, and their rows are the long ones

_table: list[str] = []


def record(name: str, job: Job) -> None:
    """As `results.record`, but prints only the comparison."""

    def in_turns() -> None:
        for _ in builds.turns(min(race.rounds, _MOST_UNTIMED_ROUNDS)):
            job()
            if results.rows[-1].speeds:
                return  # a race takes all the turns itself, so that its row prepares only once

    start = time.monotonic()
    lines = []
    try:
        with contextlib.redirect_stdout(None):
            results.record(name, in_turns)
        lines = list(_lines(results.rows[-1]))
    except (CheckError, OSError, subprocess.SubprocessError) as error:
        if mount.binary == builds.ours.binary or results.rows[-1].finished:
            raise
        # Ours has the first turn, so the row itself works.
        reason = str(error).partition("\n")[0]
        lines = [f"skipped, as {mount.binary} cannot run it: {reason}"]
    finally:
        for line in lines or [f"FAILED under {mount.binary}"]:
            print(f"  {line}")
            _table.append(f"{name:24} {line}")
        print(f"  took {time.monotonic() - start:.0f} s")


def summary() -> str:
    others = "; ".join(build.name for build in builds.others)
    caption = f"{builds.ours.name} over {others}: median ratio (least to most) of {race.rounds} rounds"
    return "\n".join([f"{caption}, or up to {_MOST_UNTIMED_ROUNDS} in rows that time nothing", *_table])


def _lines(row: results.Row) -> Iterator[str]:
    rounds = race.rounds if row.speeds else min(race.rounds, _MOST_UNTIMED_ROUNDS)
    for name, samples in row.speeds.items():
        yield _line("speed" if name == "tensorfs" else f"speed, {name}", samples, rounds, row.unit, speed=True)
    for limit in row.limits.values():
        is_of_baseline = row.speeds and len(limit.samples) == 1  # which ran once, to give the expected result
        if not is_of_baseline:
            yield _line(limit.what, limit.samples, rounds, limit.unit, speed=False)


def _line(what: str, samples: Sequence[float], rounds: int, unit: str, speed: bool) -> str:
    """A figure that has one sample from each turn."""
    schedule = builds.schedule(rounds)
    same(f"number of samples of {what}", len(samples), len(schedule))
    ours, *others = (
        [sample for sample, whose in zip(samples, schedule, strict=True) if whose == n]
        for n in range(1 + len(builds.others))
    )
    cells = [f"{what:38} {statistics.median(ours):7.2f} {unit:11}"]
    for theirs in others:
        ratios = list(map(_ratio, ours, theirs))
        median = statistics.median(ratios)
        mark = "SLOWER" if speed and median < 1 / _TOLERATED else "LARGER" if not speed and median > _TOLERATED else ""
        cells.append(f"{results.spread(ratios)} {mark:6}")
    return " ".join(cells).rstrip()


def _ratio(ours: float, theirs: float) -> float:
    """A share of the page cache can be zero."""
    return ours / theirs if theirs else math.inf if ours else 1.0
