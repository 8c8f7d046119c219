"""transformers on the view of a base with --lora, compared with PEFT on the two.

Run as a program, it does the part that needs torch: python -m real_models.lora train|compare FOLDER...
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import CheckError, same
from harness.environment import run_module
from harness.mount import mounted

_TEXT = "A model file, mounted as a folder of tensors.<|mounted|>"
_TOLERANCE = 1e-3  # of logits near -100, in float32


def lora_trained() -> None:
    """a LoRA trained on distilgpt2, with a new token and its tied embedding, gives PEFT's logits through the view"""
    from harness import models  # it needs ztensor, which the frameworks environment lacks

    base = models.snapshot(models.DISTILGPT2)
    with tempfile.TemporaryDirectory() as adapter:
        run_module("frameworks", __name__, "train", base, adapter)
        with mounted(base, "--lora", adapter) as root:
            view = root / ".tensorfs/safetensors"
            same("the view has an adapter_config.json", (view / "adapter_config.json").exists(), False)
            error, effect = json.loads(run_module("frameworks", __name__, "compare", view, Path(adapter)))
    if not error < _TOLERANCE < effect / 100:
        raise CheckError(f"the logits are {error:.2g} from PEFT's, and the adapter moves them by {effect:.2g}")
    print(f"  the logits are within {error:.2g} of PEFT's; the adapter moves them by {effect:.2g}")


def _train(base: str, adapter: str) -> None:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    tokenizer.add_tokens(["<|mounted|>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = LoraConfig(r=16, target_modules=["c_attn", "c_proj", "c_fc", "wte"], task_type="CAUSAL_LM")
    model = get_peft_model(model, config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    tokens = tokenizer(_TEXT, return_tensors="pt")["input_ids"]
    for _ in range(4):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    model.save_pretrained(adapter)
    tokenizer.save_pretrained(adapter)


def _compare(view: str, adapter: str) -> None:
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def logits(model: Any, folder: str) -> Any:
        return model.eval()(**AutoTokenizer.from_pretrained(folder)(_TEXT, return_tensors="pt")).logits.detach()

    adapted = AutoPeftModelForCausalLM.from_pretrained(adapter)
    want = logits(adapted, adapter)
    with adapted.disable_adapter():
        before = logits(adapted, adapter)
    got = logits(AutoModelForCausalLM.from_pretrained(view), view)
    json.dump([float((other - want).abs().max()) for other in (got, before)], sys.stdout)


JOBS = (lora_trained,)

if __name__ == "__main__":
    {"train": _train, "compare": _compare}[sys.argv[1]](*sys.argv[2:])
