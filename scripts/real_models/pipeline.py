"""diffusers on the view of a tiny Stable Diffusion pipeline, and on its converted folder, against the original."""

import gc
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import mount, same
from harness.environment import run_module
from harness.mount import mounted


def pipeline_view() -> None:
    """DiffusionPipeline.from_pretrained on the view and on a converted folder, also with --dtype"""
    print(run_module("frameworks", __name__).decode(), end="")


def _write(folder: Path) -> None:
    import diffusers
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    small = {"block_out_channels": (8,), "norm_num_groups": 4}
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    text = CLIPTextConfig(vocab_size=3, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    pipeline = diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(sample_size=8, cross_attention_dim=8, **small, **blocks),
        vae=diffusers.AutoencoderKL(**small),
        text_encoder=CLIPTextModel(text),
        tokenizer=CLIPTokenizer(vocab=words, merges=[], model_max_length=8),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(folder, max_shard_size="50KB")
    pipeline.to("cpu", _dtype("float16")).save_pretrained(folder, variant="fp16")


def _dtype(name: str) -> Any:
    import torch

    return getattr(torch, name)


def _picture(folder: Path, dtype: str) -> Any:
    import torch
    from diffusers import DiffusionPipeline

    pipeline = DiffusionPipeline.from_pretrained(folder, torch_dtype=_dtype(dtype))
    pipeline.set_progress_bar_config(disable=True)
    return pipeline("a", num_inference_steps=2, generator=torch.manual_seed(0), output_type="np").images.tolist()


def _compare(folder: Path, dtype: str) -> None:
    want, flags = _picture(folder, dtype), ("--dtype", dtype)
    with mounted(folder, *flags) as root:
        same(f"the picture from the view in {dtype}", _picture(root / ".tensorfs/safetensors", dtype), want)
        gc.collect()  # a model that is left keeps its weights mapped, and the mount busy
    for sharding in (), ("--max-shard-size", "20KB"):
        with tempfile.TemporaryDirectory() as out:
            subprocess.check_call([mount.binary, "convert", folder, f"{out}/", *flags, *sharding])
            same(f"the picture from a folder converted with {sharding}", _picture(Path(out), dtype), want)
    print(f"  {dtype}: the same picture")


JOBS = (pipeline_view,)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        _write(Path(work))
        _compare(Path(work), "float32")
        _compare(Path(work), "bfloat16")
