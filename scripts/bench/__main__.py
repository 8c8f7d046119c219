import argparse
import functools
import sys
import tempfile
from pathlib import Path

import bench
from bench import race, report, results
from harness import WORK, cli

parser = argparse.ArgumentParser(prog="scripts/bench.sh")
parser.add_argument("--rounds", type=int, default=race.rounds, metavar="N", help="timings of each contender")
parser.add_argument("--report", type=Path, metavar="DIR", help="also write table.md and performance.svg there")
rows, options = cli.parse(parser, cli.jobs_of(bench))
if options.rounds < 1:
    parser.error("--rounds must be at least 1")
race.rounds = options.rounds
if options.report:
    options.report.mkdir(parents=True, exist_ok=True)

# Caches belong on the models' disk; /tmp may be memory.
WORK.mkdir(parents=True, exist_ok=True)
tempfile.tempdir = str(WORK)
machine = report.machine()
print(machine)
# A row fails on wrong bytes. A missed target is only printed, since that depends on the machine.
status = cli.run("bench", {name: functools.partial(results.record, name, job) for name, job in rows.items()})
if options.report:
    report.write(options.report, results.rows, f"{machine}; medians of {race.rounds} rounds")
sys.exit(status)
