"""Rows that load a model as users do: by mapping the safetensors view, and on to the first logits."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

from bench import lora, memory, pagecache, results, timing
from bench.race import race
from bench.subjects import Subject, on_both
from bench.timing import Sample, clock
from harness import models
from harness.environment import python_of, run_module
from harness.mount import mounted, read_json
from real_models import llama_cpp

_VIEW = ".tensorfs/safetensors"
_BLOCK, _FP8_MAX = 128, 448


def load_file_copy(subject: Subject) -> None:
    """safetensors.torch.load_file with a copy of each tensor, on the view of a fresh mount and on the real file"""

    def read(through: Callable[[Path], contextlib.AbstractContextManager[Path]], inside: str) -> Sample:
        pagecache.warm(subject.file)
        with through(subject.file) as top:
            return Sample(*json.loads(run_module("frameworks", "bench.loaders", "copy", top / inside)))

    everyone = {
        "real file": functools.partial(read, contextlib.nullcontext, ""),
        "tensorfs": functools.partial(read, mounted, f"{_VIEW}/model.safetensors"),
    }
    race(everyone, subject.digests, {"real file": 0.75})


def job_dequantize() -> None:
    """from 0.5 GB of block FP8 to the first logits, against transformers dequantising as it loads"""
    folder = models.kept("fp8-model", _write_fp8)
    _race_job("transformers", ("plain", folder), folder, "--dequantize")


def python_job_dequantize() -> None:
    """from 0.5 GB of block FP8 to the first logits by tensorfs.open, against transformers dequantising as it loads"""
    folder = models.kept("fp8-model", _write_fp8)

    def job(way: str) -> Sample:
        pagecache.warm(folder)
        timing.touch_memory()
        with tempfile.TemporaryFile() as report:
            command: list[str | Path] = [python_of("frameworks"), "-P", "-m", "bench.loaders", way, folder]
            in_python = memory.run(command, report.fileno())
            report.seek(0)
            seconds, written, logits = json.load(report)
        results.limit(f"{way}: Python's peak memory", max(in_python), None, "MiB")
        results.limit(f"{way}: written", written / 2**20, 1, "MiB")
        return Sample(seconds, 1, logits)

    everyone = {"transformers": lambda: job("plain"), "tensorfs": lambda: job("module")}
    race(everyone, job("plain").digests, {"transformers": 2}, "jobs/min")


def job_lora() -> None:
    """from 1 GB of bfloat16 and a rank-16 adapter to the first logits, against PEFT's load and merge in memory"""
    base, adapter, _ = lora.folders()
    _race_job("PEFT", ("peft", base, adapter), base, "--lora", str(adapter))


def job_dcp() -> None:
    """from a DCP of 1 GB and 8 ranks to the first logits, against dcp_to_torch_save and loading that"""
    base, _, _ = lora.folders()
    step = models.kept(
        "dcp-model", lambda to: run_module("frameworks", "harness.write_dcp", base / "model.safetensors", to, "8", "0")
    )
    _race_job("torch", ("dcp", step, base), step, "--config", str(base))


def job_gguf() -> None:
    """from distilgpt2 in Q4_K_M to the first logits, against transformers' gguf_file"""
    file = llama_cpp.quantized()
    _race_job("transformers", ("gguf", file), file, "--hf-names", "--dtype", "float32")


def _race_job(library: str, their_way: Sequence[str | Path], source: Path, *flags: str) -> None:
    """Python's imports are not timed. Memory is the RssAnon of Python and the server together."""

    def job(name: str, way: Sequence[str | Path], server: int | None = None) -> Sample:
        command = [python_of("frameworks"), "-P", "-m", "bench.loaders", *way]
        with tempfile.TemporaryFile() as report:
            run = functools.partial(memory.run, command, report.fileno())
            in_python, in_server = memory.sample(server, run) if server else (run(), [0.0])
            report.seek(0)
            seconds, written, logits = json.load(report)
        results.limit(f"{name}: peak memory", max(in_python) + max(in_server), None, "MiB")
        written += timing.written(server) if server else 0
        results.limit(f"{name}: written", written / 2**20, 1 if server else None, "MiB")
        return Sample(seconds, 1, logits)

    def theirs() -> Sample:
        pagecache.warm(source)
        timing.touch_memory()
        return job(library, their_way)

    def ours() -> Sample:
        pagecache.warm(source)
        with contextlib.ExitStack() as stack:
            mounting, root = clock(lambda: stack.enter_context(mounted(source, *flags)))
            sample = job("tensorfs", ("plain", root / _VIEW), memory.server(root))
        return sample._replace(seconds=mounting + sample.seconds)

    race({library: theirs, "tensorfs": ours}, theirs().digests, {library: 2}, "jobs/min")


def _write_fp8(folder: Path) -> None:
    base, _, _ = lora.folders()
    tensors = load_file(base / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors[name].shape
        blocks = tensors[name].astype(np.float32).reshape(rows // _BLOCK, _BLOCK, columns // _BLOCK, _BLOCK)
        scales = np.abs(blocks).max(axis=(1, 3), keepdims=True) / _FP8_MAX
        tensors[name] = (blocks / scales).astype(ml_dtypes.float8_e4m3fn).reshape(rows, columns)
        tensors[f"{name}_scale_inv"] = scales.squeeze()
    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [_BLOCK, _BLOCK]}
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(read_json(base / "config.json") | {"quantization_config": scheme}))


JOBS = (*on_both(load_file_copy), job_dequantize, python_job_dequantize, job_lora, job_dcp, job_gguf)
