"""transformers on the safetensors view, compared with transformers on the original.

Run as a program, it prints what each folder's model computes: python -m real_models.from_pretrained FOLDER...
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

from harness import same
from harness.environment import run_module
from harness.mount import mounted

_TEXT = "A model file, mounted as a folder of tensors."


def transformers_view() -> None:
    """AutoModel and AutoTokenizer on the safetensors view of distilgpt2 as a zstd .zt"""
    from harness import models  # these need ztensor, which the frameworks environment lacks
    from real_models import distilgpt2

    original = models.snapshot(models.DISTILGPT2)
    with tempfile.TemporaryDirectory() as scratch:
        for file in (*original.glob("*.json"), *original.glob("*.txt")):
            Path(scratch, file.name).symlink_to(file)
        model = Path(scratch, "model.zt")
        model.symlink_to(distilgpt2.as_zt1("zstd"))
        with mounted(model) as root:
            output = run_module("frameworks", __name__, root / ".tensorfs/safetensors", original)
    got, want = json.loads(output)
    for key in want:
        same(key, got[key], want[key])
    print(f"  the same {len(want['tokens'])} tokens, and the same hidden states bit for bit")


def _compute(folder: str) -> dict[str, object]:
    from transformers import AutoModel, AutoTokenizer  # only in the frameworks environment

    inputs = AutoTokenizer.from_pretrained(folder, local_files_only=True)(_TEXT, return_tensors="pt")
    states = AutoModel.from_pretrained(folder, local_files_only=True)(**inputs).last_hidden_state
    digest = hashlib.sha256(states.detach().numpy().tobytes()).hexdigest()
    return {"tokens": inputs["input_ids"][0].tolist(), "hidden states": digest}


JOBS = (transformers_view,)

if __name__ == "__main__":
    json.dump([_compute(folder) for folder in sys.argv[1:]], sys.stdout)
