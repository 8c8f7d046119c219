"""Runs code that needs other packages than the caller has."""

import subprocess
from pathlib import Path

from harness import CHECKOUT


def run_module(environment: str, module: str, *arguments: str | Path) -> bytes:
    """Runs a module with the packages of requirements/`environment`.txt, and returns its output."""
    venv = subprocess.check_output([CHECKOUT / "scripts/venv.sh", environment], text=True).removesuffix("\n")
    return subprocess.check_output([f"{venv}/bin/python", "-P", "-m", module, *arguments])
