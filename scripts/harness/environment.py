"""Runs code that needs other packages than the caller has."""

import subprocess
from pathlib import Path

from harness import CHECKOUT


def python_of(environment: str) -> Path:
    """The interpreter that has the packages of requirements/`environment`.txt."""
    venv = subprocess.check_output([CHECKOUT / "scripts/venv.sh", environment], text=True).removesuffix("\n")
    return Path(venv, "bin/python")


def run_module(environment: str, module: str, *arguments: str | Path) -> bytes:
    """Runs a module with the packages of requirements/`environment`.txt, and returns its output."""
    return subprocess.check_output([python_of(environment), "-P", "-m", module, *arguments])
