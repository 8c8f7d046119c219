"""kohya's and diffusers' LoRAs on tiny image models, compared with diffusers' fuse_lora.

Run as a program, it does the part that needs torch: python -m real_models.lora_images FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import TENSORFS, CheckError
from harness.environment import run_module

_COMPONENTS = {"unet": "lora_unet_", "text_encoder": "lora_te1_", "text_encoder_2": "lora_te2_"}
_TARGETS = ("to_q", "to_out.0", "proj_in", "ff.net.2", "conv1", "q_proj", "out_proj", "fc1")
_BUNDLE = {"unet": "model.diffusion_model.", "text_encoder": "conditioner.embedders.0.transformer."}
_STRENGTH = 0.7
Weights = dict[str, Any]


def lora_images() -> None:
    """LoRAs of kohya and diffusers give fuse_lora's weights in an SDXL pipeline, its components and a single file"""
    with tempfile.TemporaryDirectory() as folder:
        print(run_module("frameworks", __name__, folder).decode(), end="")


def _pipeline() -> Any:
    import diffusers
    import transformers

    def text_config(width: int) -> Any:
        sizes = {"intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "projection_dim": 8}
        return transformers.CLIPTextConfig(hidden_size=width, vocab_size=10, bos_token_id=0, eos_token_id=1, **sizes)

    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=24,
    )
    return diffusers.StableDiffusionXLPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(text_config(8)),
        text_encoder_2=transformers.CLIPTextModelWithProjection(text_config(16)),
        tokenizer=None,
        tokenizer_2=None,
        unet=unet,
        scheduler=diffusers.EulerDiscreteScheduler(),
    )


def _write_adapters(pipeline: Any, folder: Path) -> list[Path]:
    """kohya's has ranks and alphas that vary. diffusers' is saved once with its settings, and once without."""
    import torch
    from peft import LoraConfig
    from safetensors.torch import save_file

    kohya: Weights = {}
    layers: dict[str, Weights] = {component: {} for component in _COMPONENTS}
    for component, prefix in _COMPONENTS.items():
        for name, module in getattr(pipeline, component).named_modules():
            if not name.endswith(_TARGETS):
                continue
            outputs, *inputs = module.weight.shape
            kernel = [1] * (len(inputs) - 1)
            layers[component][f"{name}.lora_A.weight"] = torch.randn(2, *inputs)
            layers[component][f"{name}.lora_B.weight"] = torch.randn(outputs, 2, *kernel)
            if component != "unet" and not name.startswith("text_model."):
                name = f"text_model.{name}"  # as in transformers 4, which kohya uses
            flat = prefix + name.replace(".", "_")
            rank = 3 if name.endswith("conv1") else 2
            kohya[f"{flat}.lora_down.weight"] = torch.randn(rank, *inputs)
            kohya[f"{flat}.lora_up.weight"] = torch.randn(outputs, rank, *kernel)
            kohya[f"{flat}.alpha"] = torch.tensor(5.0 if name.endswith("conv1") else 1.0)
    save_file(kohya, folder / "kohya.safetensors")
    arguments = {f"{component}_lora_layers": each for component, each in layers.items()}
    pipeline.save_lora_weights(folder / "plain", **arguments)
    for component in _COMPONENTS:
        config = LoraConfig(r=2, lora_alpha=3, alpha_pattern={"to_q": 7}, target_modules=list(_TARGETS))
        arguments[f"{component}_lora_adapter_metadata"] = config.to_dict()
    pipeline.save_lora_weights(folder / "with-metadata", **arguments)
    return [folder / "kohya.safetensors", folder / "plain", folder / "with-metadata"]


def _weights(folder: Path) -> dict[str, Weights]:
    from safetensors.torch import load_file

    return {component: load_file(next((folder / component).glob("*.safetensors"))) for component in _COMPONENTS}


def _bundled(weights: dict[str, Weights]) -> Weights:
    return {prefix + name: each for component, prefix in _BUNDLE.items() for name, each in weights[component].items()}


def _check(base: Path, adapter: Path, want: Weights, before: Weights) -> None:
    from safetensors.torch import load_file

    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "merged.safetensors")
        flags = ["--lora", str(adapter), "--lora-scale", str(_STRENGTH)]
        subprocess.run([str(TENSORFS), "convert", str(base), str(output), *flags], check=True)
        got = load_file(output)
        error = max(float((got[name] - each).abs().max()) for name, each in want.items())
    effect = max(float((before[name] - each).abs().max()) for name, each in want.items())
    if not error < 1e-5 < effect / 1000:
        raise CheckError(f"{adapter.name} on {base.name} is off by {error:.2g}, against an effect of {effect:.2g}")


def _main(folder: Path) -> None:
    import diffusers
    import torch
    from safetensors.torch import save_file

    def in_pipeline(weights: dict[str, Weights]) -> Weights:
        return {f"{component}/{name}": each for component in weights for name, each in weights[component].items()}

    torch.manual_seed(0)
    pipeline = _pipeline()
    pipeline.save_pretrained(folder / "base")
    before = _weights(folder / "base")
    save_file(_bundled(before), folder / "single.safetensors")
    adapters = _write_adapters(pipeline, folder)
    for adapter in adapters:
        fused = diffusers.StableDiffusionXLPipeline.from_pretrained(folder / "base", tokenizer=None, tokenizer_2=None)
        fused.load_lora_weights(str(adapter))
        fused.fuse_lora(lora_scale=_STRENGTH)
        fused.unload_lora_weights()
        fused.save_pretrained(folder / f"fused-{adapter.stem}")
        want = _weights(folder / f"fused-{adapter.stem}")
        _check(folder / "base", adapter, in_pipeline(want), in_pipeline(before))
        _check(folder / "single.safetensors", adapter, _bundled(want), _bundled(before))
        for component in _COMPONENTS:
            _check(folder / "base" / component, adapter, want[component], before[component])
    print(f"  {len(adapters)} adapters give fuse_lora's weights in a pipeline, its components and a single file")


JOBS = (lora_images,)

if __name__ == "__main__":
    _main(Path(sys.argv[1]))
