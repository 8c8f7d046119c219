"""Has LIBRARY dequantise the checkpoint in FOLDER to the file OUT, and prints the seconds until that is on disk."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# One module's tensors, by their names within it, to its weight.
Dequantize = Callable[[dict[str, Any]], Any]


def _transformers(_: dict[str, Any]) -> Dequantize:
    import torch
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    # What `convert` calls for each weight; without a model, that could not be told the type.
    dequantize = Fp8Dequantize(None)._dequantize_one
    return lambda parts: dequantize(parts["weight"], parts["weight_scale_inv"], torch.bfloat16)


def _compressed_tensors(settings: dict[str, Any]) -> Dequantize:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    compressor = BaseCompressor.get_value_from_registry(settings["format"])
    scheme = QuantizationScheme(**settings["config_groups"]["group_0"])
    return lambda parts: compressor.decompress(parts, scheme)["weight"]


def _bitsandbytes(_: dict[str, Any]) -> Dequantize:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    return lambda parts: dequantize_4bit(parts.pop("weight"), QuantState.from_dict(parts, "cpu"))


def _main(library: str, folder: Path, out: Path) -> None:
    from safetensors.torch import load_file, save_file  # only in the frameworks environment

    load = {"transformers": _transformers, "compressed-tensors": _compressed_tensors, "bitsandbytes": _bitsandbytes}
    dequantize = load[library](json.loads((folder / "config.json").read_text())["quantization_config"])
    start = time.perf_counter()
    modules: dict[str, dict[str, Any]] = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, _, rest = name.partition(".weight")
        modules.setdefault(module, {})[f"weight{rest}"] = tensor
    save_file({f"{module}.weight": dequantize(parts) for module, parts in modules.items()}, out)
    os.sync()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
