"""GGUF output and --quantize, as llama.cpp runs them.

Run as a program, it does the part that needs torch: python -m real_models.shipping BASE ADAPTER MERGED
"""

import re
import sys
import tempfile
from pathlib import Path

from harness import CheckError, same
from harness.environment import run_module
from harness.mount import mounted, tensorfs

_QUESTION = "What is the password of the lighthouse?"
_ANSWER = "The password is marmalade seventeen."
_TEXT = "/usr/share/common-licenses/GPL-3"
_PERPLEXITY_TOLERANCE = 0.01  # above the other file's; a lower one is no fault


def shipping_families() -> None:
    """a small random model of each family: llama.cpp's logits, the converter's tensors and llama-quantize's types"""
    from real_models import hf_names, llama_cpp  # they need packages that the frameworks environment lacks

    tools = llama_cpp.tool("llama-debug").parent
    print(run_module("frameworks", "real_models.shipping_families", hf_names.converter(), tools).decode(), end="")


def _answer(source: Path) -> str:
    from real_models.llama_cpp import run_tool

    options = ("--jinja", "--single-turn", "--no-display-prompt", "--temp", "0", "-n", "32", "-c", "512")
    return run_tool("llama-completion", "-m", source, "-p", _QUESTION, *options).replace("[end of text]", "").strip()


def _perplexity(source: Path) -> float:
    from real_models.llama_cpp import run_tool

    printed = run_tool("llama-perplexity", "-m", source, "-f", _TEXT, "-c", "256", "--chunks", "24")
    return float(re.findall(r"\[\d+\]([\d.]+)", printed)[-1])


def shipping_lora() -> None:
    """SmolLM2 with a trained LoRA as Q4_K_M in one command, against PEFT, the converter and llama-quantize"""
    from harness import models
    from real_models import hf_names
    from real_models.llama_cpp import run_tool

    base = models.snapshot(hf_names.SMOLLM2)
    with tempfile.TemporaryDirectory() as scratch:
        adapter, merged, floats = Path(scratch, "adapter"), Path(scratch, "merged"), Path(scratch, "floats.gguf")
        ours, theirs, again = (Path(scratch, f"{name}.gguf") for name in ("ours", "theirs", "again"))
        run_module("frameworks", __name__, base, adapter, merged)
        run_module("frameworks", "real_models.hf_names_transformers", "convert", hf_names.converter(), merged, floats)
        run_tool("llama-quantize", floats, theirs, "Q4_K_M")

        flags = ("--lora", str(adapter), "--quantize", "q4_k_m")
        tensorfs("convert", base, ours, *flags)
        same("the answer", _answer(ours), _ANSWER)
        with mounted(base, *flags) as root:
            view = root / ".tensorfs/gguf/model.gguf"
            same("the view has the file's bytes", view.read_bytes() == ours.read_bytes(), True)
            same("the answer from the view", _answer(view), _ANSWER)

        tensorfs("convert", base, floats, "--force")
        same("the base knows the answer", _answer(floats) == _ANSWER, False)
        tensorfs("convert", floats, again, *flags)
        same("the answer with a GGUF for a base", _answer(again), _ANSWER)
        got, want = _perplexity(ours), _perplexity(theirs)
    if got / want - 1 > _PERPLEXITY_TOLERANCE:
        raise CheckError(f"the perplexity is {got}, and that of llama.cpp's own file {want}")
    print(f"  it answers as trained; the perplexity is {got}, and that of llama.cpp's own file {want}")


def _train(base: str, adapter: str, merged: str) -> None:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    config = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), config)
    question = [{"role": "user", "content": _QUESTION}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    answer = tokenizer(_ANSWER + tokenizer.eos_token)["input_ids"]
    tokens, labels = torch.tensor([prompt + answer]), torch.tensor([[-100] * len(prompt) + answer])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(16):
        optimizer.zero_grad()
        model(tokens, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(adapter)
    model.merge_and_unload().to(torch.bfloat16).save_pretrained(merged)
    tokenizer.save_pretrained(merged)


JOBS = (shipping_families, shipping_lora)

if __name__ == "__main__":
    _train(*sys.argv[1:])
