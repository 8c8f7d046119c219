"""The main job from a wheel, for a user who cannot mount and has no Go.

Run as a program, it does that user's part: python -m real_models.python_wheel BASE ADAPTER
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import CHECKOUT, CheckError, same
from harness.environment import python_of, run_module

_TEXT = "A model file, mounted as a folder of tensors.<|mounted|>"  # the last token is the adapter's own
_TOLERANCE = 1e-3  # of logits near -100, in float32
_MAX_WRITTEN = 8 << 20  # bytes: two copies of the config and tokenizer files. The weights have 328 MB.


def python_wheel() -> None:
    """from a wheel, with no Go and no mount, distilgpt2 with a LoRA gives PEFT's logits and writes no weights"""
    from harness import models  # it needs ztensor, which the frameworks environment lacks

    base = models.snapshot(models.DISTILGPT2)
    python = python_of("frameworks")
    with tempfile.TemporaryDirectory() as scratch:
        adapter, packages = Path(scratch, "adapter"), Path(scratch, "packages")
        run_module("frameworks", "real_models.lora", "train", base, adapter)
        pip: list[str | Path] = [python, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", scratch, CHECKOUT], check=True)
        (wheel,) = Path(scratch).glob("*.whl")
        subprocess.run([*pip, "install", "--no-deps", "--target", packages, wheel], check=True)
        environment = ["env", "PATH=/nonexistent", f"PYTHONPATH={packages}:{CHECKOUT / 'scripts'}"]
        command = [CHECKOUT / "scripts/package/unprivileged.sh", *environment, python, "-BP", "-m", __name__]
        found = json.loads(subprocess.check_output([*map(str, command), base, adapter], cwd=scratch))
        same("the module", found["module"], str(packages / "tensorfs/__init__.py"))
    same("Go", found["go"], None)
    same("able to mount", found["can_mount"], False)
    error, effect, written = found["error"], found["effect"], found["written"]
    if not error < _TOLERANCE < effect / 100:
        raise CheckError(f"the logits are {error:.2g} from PEFT's, and the adapter moves them by {effect:.2g}")
    if written > _MAX_WRITTEN:
        raise CheckError(f"loading wrote {written:,} bytes")
    print(f"  the logits are within {error:.2g} of PEFT's; the adapter moves them by {effect:.2g}")
    print(f"  Python and the server wrote {written / 2**20:.1f} MiB")


def _written() -> int:
    """The bytes that this process and its ended children have sent on their way to a disk."""
    return 512 * sum(resource.getrusage(who).ru_oublock for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def _as_user(base: str, adapter: str) -> dict[str, Any]:
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import tensorfs

    def logits(model: Any, tokenizer: Any) -> Any:
        return model.eval()(**tokenizer(_TEXT, return_tensors="pt")).logits.detach()

    adapted, their_tokenizer = AutoPeftModelForCausalLM.from_pretrained(adapter), AutoTokenizer.from_pretrained(adapter)
    want = logits(adapted, their_tokenizer)
    with adapted.disable_adapter():
        unadapted = logits(adapted, their_tokenizer)

    # The limit also holds on a file system in memory, where writes are not counted.
    resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_WRITTEN, _MAX_WRITTEN))
    before = _written()
    with tensorfs.open(base, lora=adapter) as m:
        model, tokenizer = m.from_pretrained(AutoModelForCausalLM), m.from_pretrained(AutoTokenizer)
    written = _written() - before

    try:
        with tensorfs.mount(base):
            can_mount = True
    except tensorfs.Error:
        can_mount = False
    return {
        "module": tensorfs.__file__,
        "go": shutil.which("go"),
        "can_mount": can_mount,
        "error": float((logits(model, tokenizer) - want).abs().max()),
        "effect": float((unadapted - want).abs().max()),
        "written": written,
    }


JOBS = (python_wheel,)

if __name__ == "__main__":
    json.dump(_as_user(*sys.argv[1:]), sys.stdout)
