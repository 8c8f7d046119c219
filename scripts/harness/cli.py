"""Picks jobs from the command line, and runs them."""

import argparse
import fnmatch
import importlib
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType

from harness import CheckError

Job = Callable[[], None]


def jobs_of(package: ModuleType) -> list[Job]:
    """What the modules of a package list as their JOBS. The others may need another environment to import."""
    files = sorted(Path(package.__path__[0]).glob("*.py"))
    names = (file.stem for file in files if "\nJOBS = " in file.read_text("utf-8"))
    return [job for name in names for job in importlib.import_module(f"{package.__name__}.{name}").JOBS]


def choose(program: str, jobs: Iterable[Job]) -> dict[str, Job]:
    """The jobs that the command line names, or all. A job's name is that of its function."""
    return parse(argparse.ArgumentParser(prog=program), jobs)[0]


def parse(parser: argparse.ArgumentParser, jobs: Iterable[Job]) -> tuple[dict[str, Job], argparse.Namespace]:
    """As `choose`, for a program with options of its own."""
    known = {job.__name__.replace("_", "-"): job for job in jobs}
    width = max(map(len, known))
    parser.epilog = "names:\n" + "\n".join(f"  {name:{width}}  {job.__doc__}" for name, job in known.items())
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run, with * as a wildcard; all by default")
    options = parser.parse_args()
    matches = {pattern: fnmatch.filter(known, pattern) for pattern in options.names or ["*"]}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    return {name: known[name] for names in matches.values() for name in names}, options


def run(title: str, jobs: Mapping[str, Job]) -> int:
    """Runs every job, also after one has failed, and returns the exit status."""
    failed = 0
    for name, job in jobs.items():
        print(name, flush=True)
        try:
            job()
        except (CheckError, OSError, subprocess.SubprocessError) as error:
            failed += 1
            print(f"  FAILED: {error}", flush=True)
    print(f"{title}: {len(jobs) - failed} passed, {failed} failed")
    return 1 if failed or not jobs else 0
