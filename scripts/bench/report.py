"""Writes the results as Markdown tables."""

import os
import platform
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.results import Row, spread, verdict


def machine() -> str:
    return f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"


def write(folder: Path, rows: Sequence[Row], caption: str) -> None:
    blocks = [
        f"{caption}.",
        _table(("row", "work", "speeds", "baseline", "ratio (least to most)", "target", "result"), _speeds(rows)),
        _table(("row", "work", "figure", "measured", "target", "result"), _limits(rows)),
        "\n".join(f"- `{row.name}` failed." for row in rows if not row.finished),
    ]
    (folder / "table.md").write_text("\n\n".join(filter(None, blocks)) + "\n", "utf-8")


def _speeds(rows: Sequence[Row]) -> Iterator[Sequence[str]]:
    for row in rows:
        medians = ", ".join(f"{name} {statistics.median(samples):.2f}" for name, samples in row.speeds.items())
        for n, ratio in enumerate(row.ratios):
            first_cells = ("", "", "") if n else (f"`{row.name}`", row.work, f"{row.unit}: {medians}")
            yield (*first_cells, ratio.baseline, spread(ratio.samples), str(ratio.target or ""), verdict(ratio).lower())


def _limits(rows: Sequence[Row]) -> Iterator[Sequence[str]]:
    for row in rows:
        for n, limit in enumerate(row.limits.values()):
            first_cells = ("", "") if n else (f"`{row.name}`", row.work)
            yield (
                *first_cells,
                limit.what,
                f"{limit.value:.2f} {limit.unit}",
                f"under {limit.target}" if limit.target else "",
                verdict(limit).lower(),
            )


def _table(head: Sequence[str], body: Iterator[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if len(lines) > 2 else ""
