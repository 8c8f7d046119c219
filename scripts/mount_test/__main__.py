import argparse
import functools
import sys
from pathlib import Path

from harness import CHECKOUT, CheckError, cli, same
from harness.clients import check_tree
from harness.mount import CommandError, mounted
from harness.views import check_views
from oracles import expected

FIXTURES = (
    "zt1/example.zt",
    "zt1/v1_2-zstd.zt",
    "zt1/v1_2-layouts.zt",
    "zt2/v2-zstd.zt",
    "zt2/v2-layouts.zt",
    "safetensors/dtypes.safetensors",
    "safetensors/names.safetensors",
    "safetensors/sharded",
    "gguf/types-little.gguf",
    "gguf/split",
    "onnx/raw-data.onnx",
    "onnx/sparse.onnx",
    "onnx/string-tensor.onnx",
    "numpy/version1.npy",
    "numpy/deflated.npz",
    "numpy/other-types.npz",
    "torch/checkpoint.pt",
    "torch/dtypes.pt",
    "torch/quantized.pt",
    "torch/sparse.pt",
    "hdf5/chunks-filters.h5",
    "hdf5/keras-bfloat16.weights.h5",
)

NOT_A_MODEL = 3  # the exit status of `tensorfs mount`


def check(model: Path) -> None:
    case = expected(model)
    try:
        with mounted(model) as root:
            if "refuse" in case:
                raise CheckError(f"mounted, but must be refused: {case['refuse']}")
            check_tree(root, case)
            check_views(root, case)
    except CommandError as error:
        if "refuse" not in case:
            raise
        same("exit status", error.status, NOT_A_MODEL)
        print("  refused as expected")


parser = argparse.ArgumentParser(
    prog="scripts/mount-test.sh",
    description="Compares what numpy, safetensors, ls, cat and dd get from a mount and its views with the expect file "
    "beside the model, or else with what the format's own library loads.",
)
parser.add_argument("models", nargs="*", type=Path, metavar="MODEL", help="fixtures of every format by default")
models = parser.parse_args().models or [CHECKOUT / "testdata" / name for name in FIXTURES]
sys.exit(cli.run("mount-test", {str(model): functools.partial(check, model) for model in models}))
