"""MobileNetV2 with random weights as Keras saves it, compared with what h5py and Keras load.

Run as a program, it writes such a file and prints what Keras loads from it: python -m real_models.keras_weights TARGET
"""

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from answers import Answer, dense
from harness import same
from harness.clients import check_tree
from harness.environment import run_module
from harness.mount import mounted
from oracles import from_library


def keras_weights() -> None:
    """MobileNetV2 as Keras saves it in .weights.h5"""
    _check("mobilenet.weights.h5")


def keras_archive() -> None:
    """MobileNetV2 as Keras saves it in .keras"""
    _check("mobilenet.keras")


def _contents(tensors: Iterable[Answer]) -> Counter[tuple[object, ...]]:
    """Without names, since those of Keras's variables are not the paths in its files."""
    return Counter((tensor["dtype"], *tensor["shape"], tensor["sha256"]) for tensor in tensors)


def _check(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, name)
        variables = _contents(json.loads(run_module("frameworks", __name__, model)))
        case = from_library(model)
        datasets = _contents(case["tensors"])
        same("what only one of Keras and h5py loads", (variables - datasets) + (datasets - variables), Counter())
        with mounted(model) as root:
            check_tree(root, case)


def _write_and_load(target: Path) -> list[Answer]:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # only in the frameworks environment

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(weights=None)
    for variable in model.weights:  # fresh normalisation layers are all alike, which would hide a mix-up
        variable.assign(keras.random.normal(variable.shape))
    if target.suffix == ".keras":
        model.save(target)
        loaded = keras.saving.load_model(target)
    else:
        model.save_weights(target)
        loaded = keras.applications.MobileNetV2(weights=None)
        loaded.load_weights(target)
    return [dense(variable.path, variable.numpy()) for variable in loaded.weights]


JOBS = (keras_weights, keras_archive)

if __name__ == "__main__":
    json.dump(_write_and_load(Path(sys.argv[1])), sys.stdout)
