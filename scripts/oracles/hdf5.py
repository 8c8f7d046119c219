"""Prints what h5py reads from an HDF5 file or a .keras archive: the datasets of numbers, by their hard links."""

import json
import sys
from pathlib import Path

from hdf5_models import read

if __name__ == "__main__":
    json.dump(read(Path(sys.argv[1])), sys.stdout)
