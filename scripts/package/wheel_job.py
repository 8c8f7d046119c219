"""What scripts/wheel-test.sh runs from an installed wheel: python wheel_job.py BASE ADAPTER PEFTS_MERGE"""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import tensorfs

base, adapter, merged = sys.argv[1:]
package = Path(tensorfs.__file__).parent
assert package.is_relative_to(sys.prefix), f"the module comes from {package}"
assert (package / "py.typed").exists(), "the wheel lacks py.typed"
version = subprocess.check_output([Path(sys.prefix, "bin/tensorfs"), "--version"], text=True).strip()
assert version == f"tensorfs {importlib.metadata.version('tensorfs-bin')}", f"the program is {version}"

try:
    with tensorfs.mount(base):
        sys.exit("this process was meant to be unable to mount")
except tensorfs.Error:
    pass

wanted = load_file(merged)
assert wanted
with tensorfs.open(base, lora=adapter) as model:
    for name, want in wanted.items():
        np.testing.assert_allclose(model[name], want, atol=1e-5)
        np.testing.assert_allclose(model.get_slice(name)[1:3], want[1:3], atol=1e-5)
print(f"wheel-test: {version} gives PEFT's {len(wanted)} merged tensors, without Go and without a mount")
