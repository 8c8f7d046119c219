"""The row that converts a DeepSpeed ZeRO checkpoint."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open

from bench import memory, results, synthetic
from bench.contenders import bins, fromfile
from bench.race import race
from bench.timing import Digests, Sample, clock, digests
from harness import CHECKOUT, models, mount
from harness.environment import python_of, run_module
from harness.mount import mounted

_RANKS = 8


def _install(folder: Path) -> None:
    pip: list[str | Path] = [python_of("frameworks"), "-m", "pip", "install", "--quiet", "--no-build-isolation"]
    subprocess.check_call(
        [*pip, "--no-deps", "--target", folder, "-r", CHECKOUT / "scripts/requirements/deepspeed.txt"]
    )


def zero_convert() -> None:
    """a ZeRO-3 checkpoint of 1 GiB and 8 ranks to one file, on tmpfs, against zero_to_fp32.py without Python's start"""
    source = synthetic.llama(layers=4)
    want: Digests = {}
    spans: dict[str, range] = {}
    with safe_open(source, "numpy") as opened:
        for name in opened.offset_keys():
            wide = opened.get_tensor(name).astype(np.float32)
            want |= digests({name: wide})
            spans[name] = range(wide.nbytes)
    size = sum(map(len, spans.values()))
    python, packages = python_of("frameworks"), models.kept("deepspeed", _install)

    def write(folder: Path) -> None:
        run_module("frameworks", "harness.write_zero", source, folder, str(_RANKS))

    with tempfile.TemporaryDirectory(prefix="convert-", dir="/dev/shm") as scratch:
        folder = shutil.copytree(models.kept(f"zero3-{size}-{_RANKS}-ranks", write), Path(scratch, "step"))
        out, report = Path(scratch, "out"), Path(scratch, "seconds")

        def finish(seconds: float) -> Sample:
            with mounted(out) as root:
                found = {name: digests(fromfile({name: at}))[name] for name, at in bins(root, spans).items()}
            shutil.rmtree(out)
            return Sample(seconds, size, found)

        def ours() -> Sample:
            out.mkdir()
            seconds, taken = clock(lambda: memory.run([mount.binary, "convert", folder, out / "model.safetensors"]))
            results.limit("peak RssAnon", max(taken), 256, "MiB")
            return finish(seconds)

        def theirs() -> Sample:
            _, taken = clock(lambda: memory.run([python, "-c", _JOIN, folder, out, report, packages]))
            print(f"  zero_to_fp32.py's peak RssAnon: {max(taken):.0f} MiB")
            return finish(float(report.read_text()))

        race({"zero_to_fp32.py": theirs, "tensorfs": ours}, want, {"zero_to_fp32.py": 2})


_JOIN = """
import os, pathlib, sys, time
sys.path.append(sys.argv[4])
os.environ.update(DS_ACCELERATOR="cpu", TQDM_DISABLE="1")
from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict as convert
start = time.perf_counter()
convert(sys.argv[1], sys.argv[2], max_shard_size=None, safe_serialization=True)
pathlib.Path(sys.argv[3]).write_text(str(time.perf_counter() - start))
"""

JOBS = (zero_convert,)
