import argparse
import functools
import sys
from pathlib import Path

from convert_test import libraries, round_trip
from harness import CHECKOUT, cli
from harness.mount import read_json

FIXTURES = ("safetensors", "quantized", "sparse")

parser = argparse.ArgumentParser(prog="scripts/convert-test.sh", description="Checks what `tensorfs convert` writes.")
parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="of expect files; some fixtures by default")
jobs = libraries.jobs()
for folder in parser.parse_args().folders or [CHECKOUT / "testdata" / name for name in FIXTURES]:
    cases = {file: read_json(file) for file in sorted(folder.rglob("*.expect.json"))}
    sound = {file: case for file, case in cases.items() if not any(map(case.get, ("refuse", "unreadable", "invalid")))}
    if not sound:
        parser.error(f"{folder} holds no expect file of a readable, valid model")
    for file, case in sound.items():
        jobs[str(file)] = functools.partial(round_trip.check, file.parent / case["source"], case)
sys.exit(cli.run("convert-test", jobs))
