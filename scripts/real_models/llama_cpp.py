"""distilgpt2 as llama.cpp's tools quantise and split it, compared with what the `gguf` package reads."""

import functools
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

from answers import Answer
from harness import CHECKOUT, TENSORFS, CheckError, models, same
from harness.clients import check_tree, sha256
from harness.mount import index, mounted, read_json
from harness.views import check_views
from oracles import from_library

PREFIX = CHECKOUT / ".tools/llama.cpp"


def tool(name: str) -> Path:
    """One of llama.cpp's programs, which are installed at the first use."""
    path = PREFIX / "bin" / name
    if not path.exists():
        print(f"  installing llama.cpp in {PREFIX}", flush=True)
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", PREFIX, "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
        )
    return path


def run_tool(name: str, *arguments: str | Path) -> str:
    """Returns what the tool prints."""
    words = [tool(name), *arguments]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, check=False)
    if done.returncode:
        raise CheckError(f"{name} ended with {done.returncode}: {done.stderr[-500:]!r}")
    return done.stdout.decode(errors="replace")


def write_floats(folder: Path, target: Path) -> None:
    """Writes a GPT-2 model as a float32 GGUF file."""
    config, vocabulary = read_json(folder / "config.json"), read_json(folder / "vocab.json")
    writer = gguf.GGUFWriter(target, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges((folder / "merges.txt").read_text("utf-8").splitlines()[1:])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, array in load_file(folder / "model.safetensors").items():
        if renamed := names.get_name(name, (".weight", ".bias")):  # attention masks have no name there
            # GPT-2 keeps the matrices of its layers transposed.
            writer.add_tensor(renamed, np.ascontiguousarray(array.T if renamed.startswith("blk.") else array))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@functools.cache
def quantized() -> Path:
    """distilgpt2 as Q4_K_M, in the work folder."""
    folder = models.snapshot(models.DISTILGPT2)

    def write(target: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            floats = Path(scratch, "floats.gguf")
            write_floats(folder, floats)
            run_tool("llama-quantize", floats, target, "Q4_K_M")

    return models.kept(f"distilgpt2-{folder.name[:12]}-q4_k_m.gguf", write)


def gguf_quantized() -> None:
    """distilgpt2 as llama-quantize writes it in Q4_K_M"""
    with mounted(quantized()) as root:
        same("types", {entry["dtype"] for entry in index(root).values()} >= {"float32", "q4_k", "q6_k"}, True)
        check_tree(root, from_library(quantized()))
        tensors = len(index(root))
    listing = subprocess.check_output([TENSORFS, "ls", quantized()], timeout=120)
    same("ls leaves the vocabulary out", len(listing) < 100 * (tensors + 10), True)


def gguf_views() -> None:
    """the same through the views, against gguf.quants.dequantize bit for bit"""
    tensors = [
        {"name": tensor.name, "f32_sha256": sha256(gguf.quants.dequantize(tensor.data, tensor.tensor_type))}
        for tensor in gguf.GGUFReader(quantized()).tensors
    ]
    with mounted(quantized()) as root:
        same("names", sorted(index(root)), sorted(tensor["name"] for tensor in tensors))
        check_views(root, {"tensors": tensors})


def gguf_split() -> None:
    """the same in parts by llama-gguf-split, from the folder and from the last part"""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        options = ("--split-max-tensors", "30", "--no-tensor-first-split")
        run_tool("llama-gguf-split", *options, quantized(), folder / "model")
        parts = sorted(folder.iterdir())
        case: Answer = from_library(parts[0])
        for source in (folder, parts[-1]):
            with mounted(source) as root:
                files = {Path(entry["storage"]["file"]).name for entry in index(root).values()}
                same("files with tensors", files, {part.name for part in parts[1:]})
                check_tree(root, case)


JOBS = (gguf_quantized, gguf_views, gguf_split)
