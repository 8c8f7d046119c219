"""Takes a model through .zt 2, and compares a mount of the result with the model's expect file."""

import json
from collections import Counter
from pathlib import Path

from answers import Answer
from convert_test.converted import converted
from convert_test.exceptions import KINDS, Kind
from harness import CheckError, same
from harness.clients import sha256
from harness.mount import index, mounted, read_json


def check(source: Path, case: Answer) -> None:
    with converted(source, "model.zt", "--zt-version", "2") as (out, notes), mounted(out) as root:
        served = {name: _served(root, entry) for name, entry in index(root).items()}
        metadata = read_json(root / "__metadata__.json")
    changes: Counter[Kind] = Counter()
    for want in case["tensors"]:
        if not _take(served, want):
            changes[_take_changed(served, want)] += 1
    same("extra tensors", sorted(served), [])
    for kind, count in changes.items():
        print(f"  {count} as an exception: {kind.note}")
        if kind.reported(notes) < count:
            raise CheckError(f"convert did not report them all; it said {notes!r}")
    for key, value in case.get("metadata", {}).items():
        same(f"metadata {key!r}", metadata.get(key), value)


def _take(served: dict[str, Answer], want: Answer) -> bool:
    """Removes a tensor from `served` if it is there as wanted."""
    got = served.get(want["name"])
    if got is None or any(value != want.get(key) for key, value in got.items()):
        return False
    del served[want["name"]]
    return True


def _take_changed(served: dict[str, Answer], want: Answer) -> Kind:
    for kind in KINDS:
        if _take(served, kind.apply(want)):
            return kind
    raise CheckError(f"got {json.dumps(served.get(want['name']))}, want {json.dumps(want)}")


def _served(root: Path, entry: Answer) -> Answer:
    """A tensor of a mount, as an expect file would describe it."""

    def stored(part: Answer) -> Answer:
        data = (root / f"{part['path']}.bin").read_bytes()
        return {"dtype": part["dtype"], "nbytes": len(data), "sha256": sha256(data)}

    tensor = {"layout": entry["layout"], "shape": entry["shape"]}
    if "parts" in entry:
        return {**tensor, "parts": {name: stored(part) for name, part in entry["parts"].items()}}
    return {**tensor, **stored(entry)}
