"""Times contenders in turn, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np

from answers import Answer
from harness import same
from harness.clients import Array, sha256

ROUNDS = 7

Work = Callable[[], dict[str, Array]]
# Only the work that a contender yields is timed, not its setting up or its tearing down.
Contender = Callable[[], AbstractContextManager[Work]]


def race(contenders: Mapping[str, Contender], case: Answer, targets: Mapping[str, float]) -> None:
    """Prints each contender's speed, and how `tensorfs` compares with those that `targets` names."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for name, contender in contenders.items():
        _speed(name, contender, case)  # brings the source into the page cache
    order = list(contenders)
    for _ in range(ROUNDS):
        for name in order:
            speeds[name].append(_speed(name, contenders[name], case))
        order.append(order.pop(0))

    print(f"  median (least to most) of {ROUNDS} rounds")
    for name, samples in speeds.items():
        print(f"  {name:20} {_summary(samples)} GB/s")
    for name, target in targets.items():
        ratios = [ours / theirs for ours, theirs in zip(speeds["tensorfs"], speeds[name], strict=True)]
        verdict = "met" if statistics.median(ratios) >= target else "MISSED"
        print(f"  {'tensorfs / ' + name:20} {_summary(ratios)}, target {target}: {verdict}")


def _speed(name: str, contender: Contender, case: Answer) -> float:
    with contender() as work:
        # A virtual machine may have given its free memory back to the host, and the first touch is then slow.
        np.ones(sum(want["nbytes"] for want in case["tensors"]) * 5 // 4, np.uint8)
        start = time.perf_counter()
        arrays = work()
        seconds = time.perf_counter() - start
        # Checking between reads would give a server free time to work ahead.
        for want in case["tensors"]:
            same(f"{want['name']!r} from {name}", sha256(arrays[want["name"]]), want["sha256"])
        return sum(array.nbytes for array in arrays.values()) / seconds / 1e9


def _summary(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f} to {max(samples):.2f})"
