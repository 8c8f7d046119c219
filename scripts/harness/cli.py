"""Picks jobs from the command line, and runs them."""

import argparse
import fnmatch
import importlib
import pkgutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType

from harness import CheckError

Job = Callable[[], None]


def jobs_of(package: ModuleType) -> list[Job]:
    """What the modules of a package list as their JOBS."""
    names = (found.name for found in pkgutil.iter_modules(package.__path__) if found.name != "__main__")
    modules = (importlib.import_module(f"{package.__name__}.{name}") for name in names)
    return [job for module in modules for job in getattr(module, "JOBS", ())]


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
