"""What the rows have measured: printed row by row, and kept for the report."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.cli import Job


@dataclass
class Ratio:
    """The speed of tensorfs over that of a baseline, round by round."""

    baseline: str
    samples: Sequence[float]
    target: float | None  # none where the kernel sets the limit

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def met(self) -> bool:
        return self.target is None or self.median >= self.target


@dataclass
class Limit:
    """A figure that must stay under its target, each time that it is measured."""

    what: str
    target: float | None  # none for a contender's figure
    unit: str
    samples: list[float] = field(default_factory=list)

    @property
    def value(self) -> float:
        return max(self.samples)

    @property
    def met(self) -> bool:
        return self.target is None or self.value < self.target


@dataclass
class Row:
    name: str
    work: str
    unit: str = ""
    speeds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    ratios: list[Ratio] = field(default_factory=list)
    limits: dict[str, Limit] = field(default_factory=dict)
    finished: bool = False


rows: list[Row] = []


def record(name: str, job: Job) -> None:
    """Runs a job, whose figures go to a row of this name."""
    rows.append(Row(name, job.__doc__ or ""))
    job()
    rows[-1].finished = True
    for result in rows[-1].limits.values():
        print(f"  {result.what}: {result.value:.2f} {result.unit}{_judged(result, 'under ')}")


def speeds(samples: Mapping[str, Sequence[float]], unit: str) -> None:
    rows[-1].speeds, rows[-1].unit = samples, unit
    for name, values in samples.items():
        print(f"  {name:36} {spread(values)} {unit}")


def ratio(baseline: str, ours: Sequence[float], theirs: Sequence[float], target: float | None) -> None:
    result = Ratio(baseline, [a / b for a, b in zip(ours, theirs, strict=True)], target)
    rows[-1].ratios.append(result)
    print(f"  {'ratio to ' + baseline:36} {spread(result.samples)}{_judged(result)}")


def limit(what: str, value: float, target: float | None, unit: str) -> None:
    """Adds a sample of a figure. A row that races adds one in each run of tensorfs."""
    rows[-1].limits.setdefault(what, Limit(what, target, unit)).samples.append(value)


def verdict(result: Ratio | Limit) -> str:
    return "" if result.target is None else "met" if result.met else "MISSED"


def _judged(result: Ratio | Limit, side: str = "") -> str:
    return "" if result.target is None else f", target {side}{result.target}: {verdict(result)}"


def spread(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f} to {max(samples):.2f})"
