"""Prints the seconds that a library takes to quantise a model, without its imports, in the frameworks environment.

python -m bench.quantizing_libraries gguf CONVERTER FOLDER GGUF TYPE
python -m bench.quantizing_libraries fp8 SAFETENSORS OUT
"""

import importlib
import logging
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace


def _gguf(converter: str, folder: str, target: str, kind: str) -> Callable[[], None]:
    sys.path[:0] = [converter, f"{converter}/gguf-py"]
    sys.argv = ["convert", folder, "--outtype", kind, "--outfile", target]
    logging.disable(logging.WARNING)
    from transformers import AutoConfig, AutoTokenizer, LlamaConfig  # noqa: F401 (it would import them on the clock)

    work: Callable[[], None] = importlib.import_module("convert_hf_to_gguf").main
    return work


def _fp8(source: str, target: str) -> Callable[[], None]:
    from safetensors.torch import load_file, save_file
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    def work() -> None:
        tensors = load_file(source)
        linear = {name: weight for name, weight in tensors.items() if name.endswith("_proj.weight")}
        quantizer = Fp8Quantize(SimpleNamespace(quantization_config=FineGrainedFP8Config()))
        save_file(tensors | quantizer.convert(linear), target)

    return work


def main(kind: str, *arguments: str) -> None:
    work = _fp8(*arguments) if kind == "fp8" else _gguf(*arguments)
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
