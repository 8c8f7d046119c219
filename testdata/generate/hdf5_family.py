# /// script
# requires-python = ">=3.11"
# dependencies = ["h5py>=3.16", "numpy"]
# ///
"""Writes testdata/hdf5/family-*, the first piece of a family with an old and with a new superblock."""

import shutil
import tempfile

import h5py
import numpy as np

import answers

if __name__ == "__main__":
    for libver in "earliest", "v110":
        with tempfile.TemporaryDirectory() as folder:
            with h5py.File(f"{folder}/%d.h5", "w", driver="family", memb_size=1024, libver=(libver, "latest")) as file:
                file["x"] = np.arange(1000, dtype="<f4")
            shutil.copy(f"{folder}/0.h5", answers.TESTDATA / "hdf5" / f"family-{libver}-0.piece")
