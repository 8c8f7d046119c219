"""Runs the Python module's tests that need torch and transformers."""

import subprocess

from harness import CHECKOUT
from harness.environment import python_of


def python_module() -> None:
    """tensorfs.open with torch, and its from_pretrained against transformers' own on small models of many kinds"""
    command = [python_of("frameworks"), "-m", "unittest", "--buffer", "tests.with_transformers"]
    subprocess.run(list(map(str, command)), cwd=CHECKOUT / "python", check=True)


JOBS = (python_module,)
