"""usage: python -m harness.write_zt1 SOURCE.safetensors TARGET.zt raw|zstd"""

import sys

import ztensor
from safetensors.numpy import load_file

source, target, encoding = sys.argv[1:]
with ztensor.Writer(target) as writer:
    for name, array in load_file(source).items():
        writer.write_numpy(name, array, compress={"raw": False, "zstd": True}[encoding], checksum="crc32c")
