"""The tokenizers that convert writes into a GGUF: llama-tokenize must give the ids that the original gives."""

import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

from harness import CHECKOUT, same
from harness.environment import run_module
from harness.mount import read_json, tensorfs
from real_models.hf_names import SMOLLM2
from real_models.llama_cpp import run_tool

FAMILIES = CHECKOUT / "testdata/tokenizers"
WIDTH = 32
PADDING = 7  # rows of the embedding that no token has
# llama.cpp b9222 ends a word at a combining mark under these two families' rules, whoever wrote the GGUF.
SPLIT_AT_MARKS = ("mistral3", "gpt-oss")


def has_marks(text: str) -> bool:
    return any(unicodedata.category(character).startswith("M") for character in text)


def write_gguf(tokenizer: Path, token_count: int, scratch: Path) -> Path:
    """Converts a Llama of one layer that has this tokenizer."""
    folder = shutil.copytree(tokenizer, scratch / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": token_count + PADDING,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
    }
    is_gemma4 = tokenizer.name == "gemma4"
    flags = ["--set", "tokenizer.ggml.pre=gemma4"] if is_gemma4 else []  # which the Llama's config cannot tell
    (folder / "config.json").write_text(json.dumps(config))
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (token_count + PADDING, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}": (WIDTH, WIDTH) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    weights = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    tensorfs("convert", folder, scratch / "model.gguf", *flags)
    return scratch / "model.gguf"


def compare(name: str, tokenizer: Path, token_count: int, cases: dict[str, list[int]]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = write_gguf(tokenizer, token_count, Path(scratch))
        prompt = Path(scratch, "prompt.txt")
        for text, ids in cases.items():
            prompt.write_bytes(text.encode())
            printed = run_tool("llama-tokenize", "-m", model, "-f", prompt, "--ids", "--no-escape", "--log-disable")
            same(f"{name} on {text[:30]!r}", json.loads(printed), ids)


def gguf_tokenizer_families() -> None:
    """llama-tokenize on a small tokenizer with each family's rules"""
    for answers_file in sorted(FAMILIES.glob("*/answers.json")):
        answers = read_json(answers_file)
        texts = read_json(FAMILIES / "texts.json") + answers["more_texts"]
        folder = answers_file.parent
        cases = dict(zip(texts, answers["ids"], strict=True))
        if folder.name in SPLIT_AT_MARKS:
            cases = {text: ids for text, ids in cases.items() if not has_marks(text)}
        compare(folder.name, folder, len(answers["tokens"]), cases)


def gguf_tokenizer_published() -> None:
    """llama-tokenize on the tokenizers of GPT-2 and SmolLM2, with this project's manual among the texts"""
    texts = [
        *read_json(FAMILIES / "texts.json"),
        "<|im_start|>user\nHello<|im_end|>\n<|endoftext|>",
        "".join(page.read_text("utf-8") for page in sorted(CHECKOUT.glob("docs/*.md"))),
    ]
    with tempfile.NamedTemporaryFile("w") as listed:
        json.dump(texts, listed)
        listed.flush()
        for repository in ("openai-community/gpt2", SMOLLM2):
            folder = Path(snapshot_download(repository, allow_patterns=["tokenizer*", "config.json"]))
            ids = run_module("frameworks", "real_models.tokenizers_encode", folder / "tokenizer.json", listed.name)
            cases = dict(zip(texts, json.loads(ids), strict=True))
            compare(repository, folder, read_json(folder / "config.json")["vocab_size"], cases)


JOBS = (gguf_tokenizer_families, gguf_tokenizer_published)
