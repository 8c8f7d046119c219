"""sentence-transformers, PEFT and diffusers on the safetensors view and on converted folders, against the original.

Run as a program, it makes tiny models and compares: python -m real_models.loaders MINILM
"""

import contextlib
import gc
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import CheckError, mount, same
from harness.environment import run_module
from harness.mount import mounted

_TEXT = "A model file, mounted as a folder of tensors."


def loaders_view() -> None:
    """sentence-transformers, PEFT, diffusers and chat templates on the safetensors view and on converted folders"""
    from harness import models  # needs ztensor, which the frameworks environment lacks

    print(
        run_module("frameworks", __name__, models.snapshot("sentence-transformers/all-MiniLM-L6-v2")).decode(), end=""
    )


@contextlib.contextmanager
def _view(folder: Path) -> Iterator[str]:
    with mounted(folder) as root:
        yield str(root / ".tensorfs/safetensors")
        gc.collect()  # a model that is left keeps its weights mapped, and the mount busy


def _compare(what: str, folder: Path, compute: Callable[[str], Any], shard_size: str = "30KB") -> None:
    want = compute(str(folder))
    with _view(folder) as view:
        same(what, compute(view), want)
    for flags in (), ("--max-shard-size", shard_size):
        with tempfile.TemporaryDirectory() as out:
            subprocess.check_call([mount.binary, "convert", folder, f"{out}/", *flags])
            same(f"{what}, converted with {flags}", compute(out), want)
    print(f"  {what}: the same")


def _sentence_transformers(minilm: Path, scratch: Path) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Router

    def embed(folder: str) -> Any:
        model = SentenceTransformer(folder, local_files_only=True)
        return [model.encode_query(_TEXT).tolist(), model.encode_document(_TEXT).tolist()]

    _compare("MiniLM's embeddings", minilm, embed)

    transformer, pooling, normalize = SentenceTransformer(str(minilm))
    inner = Router.for_query_document([Dense(16, 8)], [Dense(16, 8)])
    router = Router.for_query_document([Dense(32, 16), inner], [Dense(32, 8)])
    routed = scratch / "routed"
    modules = [transformer, pooling, Dense(384, 32), router, normalize]
    SentenceTransformer(modules=modules, prompts={"query": "query: "}).save(str(routed), create_model_card=False)
    _compare("embeddings with a prompt, a dense layer and nested routers", routed, embed)

    old = scratch / "old"
    shutil.copytree(minilm, old / "0_Transformer", ignore=shutil.ignore_patterns("modules.json", "1_Pooling"))
    shutil.copytree(minilm / "1_Pooling", old / "1_Pooling")
    listed = json.loads((minilm / "modules.json").read_bytes())
    listed[0]["path"] = "0_Transformer"
    (old / "modules.json").write_text(json.dumps(listed))
    _compare("embeddings with the weights in a subfolder", old, embed)

    (old / "2_Normalize").mkdir()
    (old / "2_Normalize/config.json").symlink_to("gone")
    with _view(old) as view:
        try:
            embed(view)
        except OSError:
            print("  a module that cannot be read: the loader fails")
        else:
            raise CheckError("a model loaded without its module's config")


def _chat_templates(minilm: Path, scratch: Path) -> None:
    from transformers import AutoTokenizer

    tokenizer, folder = AutoTokenizer.from_pretrained(minilm), scratch / "chat"
    tokenizer.chat_template = {"default": "plain", "poem": "in verse"}
    tokenizer.save_pretrained(folder)
    (folder / "model.safetensors").symlink_to(minilm / "model.safetensors")
    _compare("chat templates", folder, lambda path: AutoTokenizer.from_pretrained(path).chat_template)


def _peft(scratch: Path) -> None:
    import torch
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModel, BertConfig

    base, adapter = scratch / "base", scratch / "adapter"
    config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    AutoModel.from_config(config).save_pretrained(base)
    lora = LoraConfig(target_modules=["query", "value"], init_lora_weights=False)  # not zero, so that it shows
    get_peft_model(AutoModel.from_pretrained(base), lora).save_pretrained(adapter)

    def states(model: Any) -> Any:
        return model(torch.tensor([[1, 2, 3]])).last_hidden_state.tolist()

    def adapted(folder: str) -> Any:
        return states(PeftModel.from_pretrained(AutoModel.from_pretrained(base), folder))

    _compare("a PEFT adapter's hidden states", adapter, adapted, "100")
    shutil.copy(base / "config.json", adapter)  # as some trainers leave it
    with _view(adapter) as view:
        same("transformers on the adapter", states(AutoModel.from_pretrained(view)), adapted(str(adapter)))
    shutil.copy(base / "model.safetensors", adapter)
    _compare(
        "a base model with an adapter beside it", adapter, lambda path: states(AutoModel.from_pretrained(path)), "1KB"
    )


def _tied(scratch: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, GPT2Config

    def logits(folder: str) -> Any:
        model = AutoModelForCausalLM.from_pretrained(folder)
        return model(torch.tensor([[1, 2, 3]])).logits.tolist(), model.lm_head.weight is model.transformer.wte.weight

    config = GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    config.save_pretrained(scratch / "tied")
    torch.save(AutoModelForCausalLM.from_config(config).state_dict(), scratch / "tied/pytorch_model.bin")
    _compare("logits with tied embeddings", scratch / "tied", logits, "1KB")


def _diffusers(scratch: Path) -> None:
    import torch
    from diffusers import UNet2DModel

    def denoise(folder: str) -> Any:
        return UNet2DModel.from_pretrained(folder)(torch.ones(1, 3, 4, 4), 1).sample.tolist()

    unet = UNet2DModel(
        block_out_channels=(8,), down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), norm_num_groups=4
    )
    unet.save_pretrained(scratch / "unet", max_shard_size="20KB")
    _compare("a sharded diffusers UNet's output", scratch / "unet", denoise)


JOBS = (loaders_view,)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        _sentence_transformers(Path(sys.argv[1]), Path(work))
        _chat_templates(Path(sys.argv[1]), Path(work))
        _peft(Path(work))
        _tied(Path(work))
        _diffusers(Path(work))
