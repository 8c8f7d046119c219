# /// script
# requires-python = ">=3.11"
# dependencies = ["h5py", "numpy"]
# ///
"""Writes testdata/limits/: small HDF5 files that declare a petabyte, or pass a limit."""

import h5py

import answers

FOLDER = answers.TESTDATA / "limits"


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    with h5py.File(FOLDER / "petabyte.h5", "w") as file:
        file.create_dataset("contiguous", (1 << 50,), "u1", fillvalue=7)
        file.create_dataset("chunked", (1 << 50,), "u1", fillvalue=7, chunks=(1024,), compression="gzip")[0] = 1
    with h5py.File(FOLDER / "deep.h5", "w", libver="latest") as file:
        file.create_group("g/" * 130)


if __name__ == "__main__":
    main()
