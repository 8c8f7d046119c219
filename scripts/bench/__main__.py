import argparse
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import bench
from bench import builds, compare, race, report, results
from harness import WORK, CheckError, cli, mount

parser = argparse.ArgumentParser(prog="scripts/bench.sh")
parser.add_argument("--rounds", type=int, default=race.rounds, metavar="N", help="timings of each contender")
parser.add_argument("--binary", metavar="BUILD", help="measure this commit or binary in place of the checkout")
mode = parser.add_mutually_exclusive_group()
mode.add_argument("--report", type=Path, metavar="DIR", help="also write table.md there")
mode.add_argument(
    "--against", action="append", default=[], metavar="BUILD", help="compare with this commit or binary; repeatable"
)
rows, options = cli.parse(parser, cli.jobs_of(bench))
if options.rounds < 1:
    parser.error("--rounds must be at least 1")
race.rounds = options.rounds
if options.report:
    options.report.mkdir(parents=True, exist_ok=True)

# Caches belong on the models' disk; /tmp may be memory.
WORK.mkdir(parents=True, exist_ok=True)
tempfile.tempdir = str(WORK)
try:
    builds.ours = builds.find(options.binary) if options.binary else builds.ours
    builds.others = [builds.find(name) for name in options.against]
except (CheckError, subprocess.CalledProcessError) as error:
    parser.error(str(error))
mount.binary = builds.ours.binary
machine = report.machine()
print(machine)
# A row fails on wrong bytes. A missed target is only printed, since that depends on the machine.
record = compare.record if builds.others else results.record
status = cli.run("bench", {name: functools.partial(record, name, job) for name, job in rows.items()})
if builds.others:
    print(f"\n{compare.summary()}")
if options.report:
    report.write(options.report, results.rows, f"{machine}; medians of {race.rounds} rounds")
sys.exit(status)
