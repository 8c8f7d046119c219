"""What `stats` and `diff` report, worked out by numpy in float64."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness import CheckError, same
from harness.clients import Array

Figures = Mapping[str, float]

_TOLERANCE = 1e-9  # sums in another order differ by far less, and sums in float32 by far more
_ROUNDING = 1e-14  # for a mean that is nearly zero


def stats(array: Array) -> Figures:
    """The figures of a tensor that has a finite value."""
    values = array.astype(np.float64).reshape(-1)
    finite = np.isfinite(values)
    nan = inf = 0
    if not finite.all():
        nan, inf = int(np.isnan(values).sum()), int(np.isinf(values).sum())
        values = values[finite]
    zeros = int(np.count_nonzero(values == 0))
    spread = {"min": values.min(), "max": values.max(), "mean": values.mean(), "std": values.std()}
    return {"zeros": zeros, "nan": nan, "inf": inf, **spread}


def changes(before: Array, after: Array) -> Figures | None:
    """The figures of two finite tensors, or None if they are equal."""
    a, b = (array.astype(np.float64).reshape(-1) for array in (before, after))
    changed = int(np.count_nonzero(a != b))
    if not changed:
        return None
    error, norm = a - b, np.linalg.norm(a)
    return {
        "share": changed / a.size,
        "max_abs_error": max(error.max(), -error.min()),
        "relative_error": float(np.linalg.norm(error) / norm),
        "cosine": float(a @ b / (norm * np.linalg.norm(b))),
    }


def check(rows: list[dict[str, Any]], want: Mapping[str, Figures | None]) -> None:
    """Compares rows of a command's JSON with numpy's figures. A tensor with None must have no row."""
    same("names", sorted(row["name"] for row in rows), sorted(name for name, figures in want.items() if figures))
    for row in rows:
        for key, value in (want[row["name"]] or {}).items():
            got = row[key]
            if got is None or not math.isclose(got, value, rel_tol=_TOLERANCE, abs_tol=_ROUNDING):
                raise CheckError(f"{key} of {row['name']!r}: got {got}, want {value}")
