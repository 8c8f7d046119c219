"""Prints a sample of ztensor 1.x loading the .zt file that the argument names."""

import json
import sys

import ztensor

from bench.timing import Arrays, timed


def _load(model: str) -> Arrays:
    with ztensor.Reader(model) as reader:
        return {name: reader.read(name).components["data"] for name in reader}


if __name__ == "__main__":
    json.dump(timed(lambda: _load(sys.argv[1])), sys.stdout)
