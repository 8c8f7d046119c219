"""Saves the arrays of a .npz archive with torch.save. Arguments: the archive, the target, and `zip` or `legacy`."""

import sys

import numpy as np
import torch

if __name__ == "__main__":
    source, target, container = sys.argv[1:]
    state = {name: torch.from_numpy(array) for name, array in np.load(source).items()}
    torch.save(state, target, _use_new_zipfile_serialization=container == "zip")
