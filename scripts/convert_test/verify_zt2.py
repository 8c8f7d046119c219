"""Has ztensor 2.x verify a file, and prints how many parts have a digest and how many have none."""

import json
import sys

import ztensor

if __name__ == "__main__":
    json.dump(list(ztensor.verify(sys.argv[1], deep=True)), sys.stdout)
