"""What scripts/wheel-test.sh runs from an installed wheel.

usage: python wheel_job.py BASE ADAPTER PEFTS_MERGE [--transformers]
"""

import importlib.metadata
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import tensorfs


def check_installation() -> None:
    package = Path(tensorfs.__file__).parent
    assert package.is_relative_to(sys.prefix), f"the module comes from {package}"
    assert (package / "py.typed").exists(), "the wheel lacks py.typed"
    version = subprocess.check_output([Path(sys.prefix, "bin/tensorfs"), "--version"], text=True).strip()
    assert version == f"tensorfs {importlib.metadata.version('tensorfs-bin')}", f"the program is {version}"


def check_cannot_mount(base: str) -> None:
    try:
        with tensorfs.mount(base):
            sys.exit("this process was meant to be unable to mount")
    except tensorfs.Error:
        pass


def check_tensors(base: str, adapter: str, merged: str) -> None:
    wanted = load_file(merged)
    assert wanted
    with tensorfs.open(base, lora=adapter) as model:
        for name, want in wanted.items():
            np.testing.assert_allclose(model[name], want, atol=1e-5)
            np.testing.assert_allclose(model.get_slice(name)[1:3], want[1:3], atol=1e-5)
    print(f"wheel-test: the wheel gives PEFT's {len(wanted)} merged tensors, without Go and without a mount")


def check_logits(base: str) -> None:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    tokens = torch.arange(6)[None]
    original = AutoModelForCausalLM.from_pretrained(base)
    unadapted = original(tokens).logits
    adapted = get_peft_model(original, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained("adapter")
    want = adapted(tokens).logits
    assert not torch.allclose(unadapted, want, atol=1e-2), "the adapter has too little effect to test"

    # From here on, neither this process nor its server can write a file as large as the weights.
    max_file_size = Path(base, "model.safetensors").stat().st_size // 2
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, limits[1]))
    with tensorfs.open(base, lora="adapter") as m:
        model = m.from_pretrained(AutoModelForCausalLM)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)  # the output may go to a file
    torch.testing.assert_close(model(tokens).logits, want, rtol=0, atol=1e-4)
    print("wheel-test: from_pretrained gives PEFT's logits, and writes no weights")


def main(base: str, adapter: str, merged: str, *options: str) -> None:
    with warnings.catch_warnings(action="error"):
        check_installation()
        check_cannot_mount(base)
        check_tensors(base, adapter, merged)
    if "--transformers" in options:
        check_logits(base)


if __name__ == "__main__":
    main(*sys.argv[1:])
