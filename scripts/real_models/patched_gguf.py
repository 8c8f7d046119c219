"""The GGUF view of a real model, as the `gguf` package reads it and llama.cpp runs it."""

import filecmp
import tempfile
from pathlib import Path

import gguf

from harness import CheckError, same
from harness.clients import sha256
from harness.mount import mounted, tensorfs
from real_models.hf_names import smollm2_quantized
from real_models.llama_cpp import run_tool

_VIEW = ".tensorfs/gguf/model.gguf"
# It ignores the question, so the answer shows whose template llama.cpp has used.
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>user\nWhat is the capital of Italy?<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _answer(model: Path) -> str:
    options = ("--jinja", "--single-turn", "--temp", "0", "-n", "12", "-c", "256", "-t", "1", "--no-display-prompt")
    return run_tool("llama-completion", "-m", model, *options, "-p", "What is the capital of France?").strip()


def _contents(model: Path) -> tuple[dict[str, object], list[object]]:
    reader = gguf.GGUFReader(model)
    keys: dict[str, object] = {
        name: (field.types, field.contents()) for name, field in reader.fields.items() if not name.startswith("GGUF.")
    }
    return keys, [(t.name, t.tensor_type, t.shape.tolist(), sha256(t.data)) for t in reader.tensors]


def gguf_patched() -> None:
    """llama.cpp generates from the view of a split SmolLM2 with another chat template"""
    original = smollm2_quantized()
    keys, tensors = _contents(original)
    keys["tokenizer.chat_template"] = ([gguf.GGUFValueType.STRING], _TEMPLATE)
    keys["llama.context_length"] = ([gguf.GGUFValueType.UINT32], 4096)
    keys["tokenizer.ggml.eot_token_id"] = ([gguf.GGUFValueType.UINT32], 2)
    with tempfile.TemporaryDirectory() as scratch:
        parts, template, out = Path(scratch, "parts"), Path(scratch, "fixed.jinja"), Path(scratch, "out.gguf")
        parts.mkdir()
        run_tool("llama-gguf-split", "--split-max-tensors", "100", original, parts / "model")
        tensorfs("convert", parts, out)
        same("the joined parts are the original", filecmp.cmp(out, original, shallow=False), True)
        template.write_text(_TEMPLATE, "utf-8")
        settings = (
            f"tokenizer.chat_template=@{template}",
            "llama.context_length=4096",
            "tokenizer.ggml.eot_token_id=2",
        )
        flags = [f"--set={setting}" for setting in settings]
        tensorfs("convert", parts, out, "--force", *flags)
        with mounted(parts, *flags) as root:
            before, after = _answer(original), _answer(root / _VIEW)
            same("convert writes the view", filecmp.cmp(out, root / _VIEW, shallow=False), True)
        got_keys, got_tensors = _contents(out)
    same("keys, in order and with their types", list(got_keys.items()) == list(keys.items()), True)
    same("tensors, in order", got_tensors, tensors)
    if "Paris" not in before or "Rome" not in after:
        raise CheckError(f"the original answers {before!r}, and the patched view {after!r}")
    print(f"  the original answers {before!r}, and the patched view {after!r}")


JOBS = (gguf_patched,)
