"""Times contenders in turn, so that a noisy machine slows them all alike."""

import statistics
from collections.abc import Callable, Mapping

from bench import builds, peers, results
from bench.timing import Digests, Sample
from harness import same

rounds = 5

BEST_PEER = "best FUSE peer"
_UNITS = {"GB/s": 1e9, "k rows/s": 1e3, "k tensors/s": 1e3, "k models/s": 1e3, "jobs/min": 1 / 60}
_UNITS |= {"M weights/s": 1e6}

# Sets up, times its work, and tears down.
Contender = Callable[[], Sample]


def race(
    contenders: Mapping[str, Contender], want: Digests, targets: Mapping[str, float | None], unit: str = "GB/s"
) -> None:
    """Records each contender's speed, and how `tensorfs` compares with those that `targets` names."""
    if builds.others:  # they are the only baselines
        contenders, targets = {"tensorfs": contenders["tensorfs"]}, {}
    speeds = alternate({name: (contender, want) for name, contender in contenders.items()}, unit)
    for baseline, target in targets.items():
        name, label = baseline, baseline
        if baseline == BEST_PEER:
            name = max(peers.PEERS, key=lambda peer: statistics.median(speeds[peer]))
            label = f"{name}, the best peer"
        results.ratio(label, speeds["tensorfs"], speeds[name], target)


def alternate(entrants: Mapping[str, tuple[Contender, Digests]], unit: str) -> dict[str, list[float]]:
    """Records and returns the speeds of contenders, each of which must deliver the digests beside it."""
    speeds: dict[str, list[float]] = {name: [] for name in entrants}
    order = list(entrants)
    for _ in builds.turns(rounds):
        for name in order:
            contender, want = entrants[name]
            got = contender()
            wrong = [key for key in sorted({*want, *got.digests}) if got.digests.get(key) != want.get(key)]
            same(f"what {name} got wrong", wrong, [])
            speeds[name].append(got.amount / got.seconds / _UNITS[unit])
        order.append(order.pop(0))
    results.speeds(speeds, unit)
    return speeds
