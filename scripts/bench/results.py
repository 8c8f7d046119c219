"""What the rows have measured: printed at once, and kept for the report."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.cli import Job


@dataclass
class Ratio:
    """The speed of tensorfs over that of a baseline, round by round."""

    baseline: str
    samples: Sequence[float]
    target: float

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def met(self) -> bool:
        return self.median >= self.target


@dataclass
class Limit:
    """A figure that must stay under its target."""

    what: str
    value: float
    target: float
    unit: str

    @property
    def met(self) -> bool:
        return self.value < self.target


@dataclass
class Row:
    name: str
    work: str
    unit: str = ""
    speeds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    ratios: list[Ratio] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    finished: bool = False


rows: list[Row] = []


def record(name: str, job: Job) -> None:
    """Runs a job, whose figures go to a row of this name."""
    rows.append(Row(name, job.__doc__ or ""))
    job()
    rows[-1].finished = True


def speeds(samples: Mapping[str, Sequence[float]], unit: str) -> None:
    rows[-1].speeds, rows[-1].unit = samples, unit
    for name, values in samples.items():
        print(f"  {name:36} {spread(values)} {unit}")


def ratio(baseline: str, ours: Sequence[float], theirs: Sequence[float], target: float) -> None:
    result = Ratio(baseline, [a / b for a, b in zip(ours, theirs, strict=True)], target)
    rows[-1].ratios.append(result)
    print(f"  {'ratio to ' + baseline:36} {spread(result.samples)}, target {target}: {verdict(result)}")


def limit(what: str, value: float, target: float, unit: str) -> None:
    result = Limit(what, value, target, unit)
    rows[-1].limits.append(result)
    print(f"  {what}: {value:.2f} {unit}, target under {target}: {verdict(result)}")


def verdict(result: Ratio | Limit) -> str:
    return "met" if result.met else "MISSED"


def spread(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f} to {max(samples):.2f})"
