"""What the mount test, the checks on real models and the benchmark share."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TENSORFS = CHECKOUT / "bin/tensorfs"

# Generated models are kept here between runs. It can be deleted at any time.
WORK = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorfs-dev"


class CheckError(Exception):
    """tensorfs did not do what was expected."""


def same(what: str, got: object, want: object) -> None:
    if got != want:
        raise CheckError(f"{what}: got {got!r:.200}, want {want!r:.200}")
