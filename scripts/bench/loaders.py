"""Loads a model with the frameworks, and prints what that took: python -m bench.loaders WAY PATH..."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorfs
from bench.timing import clock, digests, sample_of, written


def _tensors(way: str, file: str) -> Any:
    import torch
    from safetensors.torch import load_file

    def copied() -> dict[str, Any]:
        return {name: tensor.clone() for name, tensor in load_file(file).items()}

    def served() -> dict[str, Any]:
        with tensorfs.open(file, "pt") as model:
            return dict(model)

    seconds, tensors = clock(copied if way == "copy" else served)
    return sample_of(seconds, {name: tensor.flatten().view(torch.uint8).numpy() for name, tensor in tensors.items()})


def _first_logits(way: str, source: str, other: str = "") -> Any:
    import bitsandbytes  # noqa: F401 (PEFT would import it while the clock runs)
    import gguf  # noqa: F401 (and so would transformers)
    import torch
    import transformers
    from peft import PeftModel
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    _ = transformers.LlamaForCausalLM, transformers.GPT2LMHeadModel  # they are imported at their first use
    load = transformers.AutoModelForCausalLM.from_pretrained

    def joined() -> Any:
        dcp_to_torch_save(source, Path(scratch, "pytorch_model.bin"))
        shutil.copy(Path(other, "config.json"), scratch)
        return load(scratch)

    def served() -> Any:
        with tensorfs.open(source, dequantize=True) as model:
            return model.from_pretrained(transformers.AutoModelForCausalLM)

    ways: dict[str, Callable[[], Any]] = {
        "plain": lambda: load(source),
        "peft": lambda: PeftModel.from_pretrained(load(source), other).merge_and_unload(),
        "module": served,
        "dcp": joined,
        "gguf": lambda: load(Path(source).parent, gguf_file=Path(source).name),
    }
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        before, start = written(os.getpid()), time.perf_counter()  # clock would add to the peak of memory
        logits = ways[way]()(torch.arange(4)[None]).logits
        return time.perf_counter() - start, written(os.getpid()) - before, digests({"logits": logits.float().numpy()})


if __name__ == "__main__":
    job = _tensors if sys.argv[1] in ("copy", "open") else _first_logits
    json.dump(job(*sys.argv[1:]), sys.stdout)
