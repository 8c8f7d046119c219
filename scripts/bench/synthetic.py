"""Models of random weights. Those in bfloat16 have an expect file beside them."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

import answers
from harness import WORK, models
from harness.clients import Array

Shapes = Mapping[str, tuple[int, ...]]

# A layer of Llama 3.2 1B: 116 MiB, in matrices of 2 to 32 MiB and norms of 4 KiB.
_LAYER: Shapes = {
    "input_layernorm": (2048,),
    "self_attn.q_proj": (2048, 2048),
    "self_attn.k_proj": (512, 2048),
    "self_attn.v_proj": (512, 2048),
    "self_attn.o_proj": (2048, 2048),
    "post_attention_layernorm": (2048,),
    "mlp.gate_proj": (8192, 2048),
    "mlp.up_proj": (8192, 2048),
    "mlp.down_proj": (2048, 8192),
}
_CHUNK = 1 << 20  # values drawn at a time
# How many float16 scales a block starts with. Random bytes there would include NaNs.
_LEADING_SCALES = {gguf.GGMLQuantizationType.Q4_K: 2, gguf.GGMLQuantizationType.Q8_0: 1}


def llama(layers: int) -> Path:
    """A safetensors file with Llama's proportions."""
    shapes = {f"model.layers.{n}.{name}.weight": shape for n in range(layers) for name, shape in _LAYER.items()}
    return _model(f"llama-{layers}-layers.safetensors", shapes, save_file)


def tuned_llama(layers: int) -> Path:
    """`llama` with a little noise, which changes most values of every tensor."""

    def write(path: Path) -> None:
        noise = np.random.default_rng(1).standard_normal(max(map(math.prod, _LAYER.values())), np.float32) * 0.001
        tensors = load_file(llama(layers))
        for name, array in tensors.items():
            tensors[name] = (array.astype(np.float32) + noise[: array.size].reshape(array.shape)).astype(array.dtype)
        save_file(tensors, path)

    return models.kept(f"llama-{layers}-layers-tuned.safetensors", write)


def many(count: int) -> Path:
    """A safetensors file of tiny tensors."""
    tiny = np.arange(4, dtype=np.uint8)
    return models.kept(f"many-{count}.safetensors", lambda path: save_file(dict.fromkeys(names(count), tiny), path))


def names(count: int) -> list[str]:
    """The tensors of `many`."""
    return [f"layers.{n}.weight" for n in range(count)]


def many_quantized(count: int) -> tuple[Path, Path]:
    """The folder of an FP8 model of tiny tensors, whose weights are all 2, and that of a LoRA that adds 1 to them."""
    codes, scale = np.ones((2, 2), ml_dtypes.float8_e4m3fn), np.full((1, 1), 2, np.float32)
    factor = np.ones((1, 2), np.float32)
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    settings = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": "layers.*"}

    def write(folder: Path) -> None:
        weights: dict[str, Array] = {}
        factors: dict[str, Array] = {}
        for module in (f"layers.{n}" for n in range(count // 2)):
            weights[f"{module}.weight"] = codes
            weights[f"{module}.weight_scale_inv"] = scale
            factors[f"base_model.model.{module}.lora_A.weight"] = factor
            factors[f"base_model.model.{module}.lora_B.weight"] = factor.reshape(2, 1)
        for part in "base", "adapter":
            (folder / part).mkdir(parents=True, exist_ok=True)
        save_file(weights, folder / "base/model.safetensors")
        save_file(factors, folder / "adapter/adapter_model.safetensors")
        (folder / "base/config.json").write_text(json.dumps(config))
        (folder / "adapter/adapter_config.json").write_text(json.dumps(settings))

    folder = models.kept(f"many-quantized-{count}", write)
    return folder / "base", folder / "adapter"


def zstd_part(gibibytes: int) -> Path:
    """A .zt 1.x file whose only tensor is one zstd frame."""

    def save(tensors: dict[str, Array], path: Path) -> None:
        plain = path.with_suffix(".plain")
        try:
            save_file(tensors, plain)
            models.write_zt1(plain, path, "zstd")
        finally:
            plain.unlink(missing_ok=True)

    return _model(f"zstd-{gibibytes}-gib.zt", _one_tensor(gibibytes), save)


def quantized(kind: gguf.GGMLQuantizationType) -> Path:
    """A GGUF file with two of Llama's large matrices, as random blocks: the `gguf` package cannot quantise to Q4_K."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    scales = _LEADING_SCALES[kind]

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        writer = gguf.GGUFWriter(path, "llama")
        for name in ("mlp.up_proj", "mlp.down_proj"):
            rows, columns = _LAYER[name]
            blocks = random.integers(256, size=(rows * columns // elements, size), dtype=np.uint8)
            blocks[:, : 2 * scales] = random.uniform(1e-4, 1e-3, (len(blocks), scales)).astype("<f2").view(np.uint8)
            writer.add_tensor(name, blocks.reshape(rows, -1), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return models.kept(f"random-{kind.name.lower()}.gguf", write)


def _one_tensor(gibibytes: int) -> Shapes:
    return {"weight": (gibibytes << 15, 1 << 14)}


def _model(name: str, shapes: Shapes, save: Callable[[dict[str, Array], Path], None]) -> Path:
    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        tensors = {key: _weights(random, shape) for key, shape in shapes.items()}
        answers.write(WORK / name, "numpy", (answers.dense(key, array) for key, array in tensors.items()))
        save(tensors, path)

    return models.kept(name, write)


def _weights(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Normally distributed, so that they compress about as badly as trained weights."""
    values = np.empty(math.prod(shape), ml_dtypes.bfloat16)
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK]
        chunk[:] = random.standard_normal(chunk.size, np.float32) * 0.02
    return values.reshape(shape)
