# /// script
# requires-python = ">=3.11"
# dependencies = ["compressed-tensors==0.21.0", "nvidia-modelopt==0.49.0", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Writes testdata/scaled/: FP8, compressed-tensors, ModelOpt and gpt-oss checkpoints.

Each folder's expected.safetensors has the weights that the scheme's library computes in float32.
"""

import json
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from safetensors.torch import save_file
from torch import Tensor
from transformers import FineGrainedFP8Config, Mxfp4Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, _dequantize_fp8_weight
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import answers

# ModelOpt decorates a function with what this torch no longer has.
vars(torch.jit).setdefault("script", lambda function: function)
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format  # noqa: E402
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor  # noqa: E402

Tensors = dict[str, Tensor]
Json = dict[str, Any]
ONE = torch.tensor(0.5)


def write(case: str, stored: Tensors, expected: Tensors, settings: Json, **top: object) -> None:
    folder = answers.TESTDATA / "scaled" / case
    folder.mkdir(parents=True, exist_ok=True)
    norm = {"norm.weight": torch.randn(4)}
    for name, tensors in ("model", stored), ("expected", expected):
        save_file({k: v.clone().contiguous() for k, v in (tensors | norm).items()}, folder / f"{name}.safetensors")
    if "quantization" in settings:
        (folder / "hf_quant_config.json").write_text(json.dumps(settings) + "\n")
    else:
        top["quantization_config"] = settings
    (folder / "config.json").write_text(json.dumps({"dtype": "bfloat16", **top}) + "\n")


def float8(*shape: int) -> Tensor:
    return (torch.randn(shape) * 90).clamp(-448, 448).to(torch.float8_e4m3fn)


def scales(*shape: int) -> Tensor:
    return (torch.rand(shape) + 0.5) / 300


def octets(*shape: int, low: int = 0, high: int = 256) -> Tensor:
    return torch.randint(low, high, shape, dtype=torch.uint8)


def exponents(*shape: int) -> Tensor:
    return octets(*shape, low=118, high=130)


def fp8() -> None:
    def case(name: str, parts: list[tuple[str, Tensor, str, Tensor]], more: Tensors, settings: Json) -> None:
        stored, expected = dict(more), {}
        for weight, codes, scale_name, scale in parts:
            stored |= {weight: codes, scale_name: scale}
            block = settings.get("weight_block_size") if scale.numel() > 1 else None
            expected[weight] = _dequantize_fp8_weight(codes, scale, block, torch.float32)
        write(name, stored, expected, settings)

    case(
        "fp8-block",
        [
            ("a.weight", float8(20, 40), "a.weight_scale_inv", scales(3, 3)),
            ("b.weight", float8(16, 64), "b.weight_scale_inv", scales(2, 4)),
            ("experts.up_proj", float8(2, 10, 20), "experts.up_proj_scale_inv", scales(2, 2, 2)),
            ("table.weight", float8(9, 4), "table.weight_scale", scales(1)),
        ],
        {},
        FineGrainedFP8Config(weight_block_size=(8, 16)).to_dict(),
    )
    case(
        "fp8-tensor",
        [
            ("vllm.weight", float8(5, 12), "vllm.weight_scale", scales()),
            ("mistral.weight", float8(5, 12), "mistral.qscale_weight", scales().bfloat16()),
            ("hf.weight", float8(5, 12), "hf.weight_scale_inv", scales().bfloat16()),
            ("experts.up_proj", float8(3, 5, 4), "experts.up_proj_scale_inv", scales(3, 1, 1)),
        ],
        dict.fromkeys(["vllm.input_scale", "attn.kv_scale", "mistral.qscale_act", "hf.activation_scale"], ONE)
        | {"experts.up_proj_activation_scale": scales(3)},
        {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]},
    )
    stored, expected = {"gate.scale": ONE}, {"gate.scale": ONE}
    for module, codes, scale in [
        ("wq", float8(16, 32), exponents(2, 2)),
        ("ffn.experts.0.w1", octets(6, 32).view(torch.int8), exponents(6, 2)),
    ]:
        stored |= {f"{module}.weight": codes, f"{module}.scale": scale.view(torch.float8_e8m0fnu)}
        expected[f"{module}.weight"] = Fp8Dequantize(None)._dequantize_one(codes, scale, torch.float32)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [8, 16]}
    write("fp8-deepseek-v4", stored, expected, settings, expert_dtype="fp4")


def gpt_oss() -> None:
    blocks, scale = octets(2, 5, 2, 16), exponents(2, 5, 2)
    stored = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scale}
    expected = {"experts.down_proj": convert_moe_packed_tensors(blocks, scale, dtype=torch.float32)}
    write("gpt-oss", stored, expected, Mxfp4Config().to_dict())


def compress(scheme: Any, shape: tuple[int, int]) -> tuple[Tensors, Tensor]:
    """Returns a module's tensors, and its weight."""
    args, (rows, columns) = scheme.weights, shape
    tile = args.block_structure or (1, args.group_size or columns)
    grid = (1,) if args.strategy == "tensor" else (-(-rows // tile[0]), -(-columns // tile[1]))
    half = 2 ** (args.num_bits - 1)
    state = {"weight": torch.randn(shape) * half / 600, "weight_scale": scales(*grid).bfloat16().float()}
    if not args.symmetric:
        state["weight_zero_point"] = torch.randint(-half, half, grid, dtype=torch.int8)
    if scheme.format.startswith("nvfp4"):
        state |= {"weight_scale": scales(*grid) * 9e3, "weight_global_scale": torch.tensor([7321.7])}
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress(state, scheme)
    if "fp4" in scheme.format:  # decompress would round to bfloat16
        codes = unpack_fp4_from_uint8(stored["weight_packed"], rows, columns, torch.float32)
        scale = decompress_mx_scale(stored["weight_scale"]) if "mx" in scheme.format else stored["weight_scale"]
        return stored, dequantize(codes, scale.float(), args=args, global_scale=stored.get("weight_global_scale"))
    if args.strategy == "block":  # decompress would take the blocks from the shapes
        return stored, dequantize(stored["weight"], stored["weight_scale"], args=args)
    return stored, compressor.decompress(stored, scheme)["weight"].float()


def group(target: str, stored_as: str, **args: object) -> Any:
    return QuantizationScheme(targets=[target], format=stored_as, weights=QuantizationArgs(**args))


def compressed(case: str, modules: dict[str, tuple[Any, tuple[int, int]]], stored_as: str) -> None:
    stored, expected = {"attn.k_scale": scales(1)}, {}
    for module, (scheme, shape) in modules.items():
        tensors, expected[f"{module}.weight"] = compress(scheme, shape)
        stored |= {f"{module}.{name}": tensor for name, tensor in tensors.items()}
    groups = {f"group_{i}": scheme for i, (scheme, _) in enumerate(modules.values())}
    config = QuantizationConfig(config_groups=groups, format=stored_as, ignore=["lm_head", "re:.*gate$"])
    extra = {"quantization_status": "compressed", "sparsity_config": {}, "transform_config": {}}
    write(case, stored, expected, config.model_dump(mode="json") | extra)


def wordwise(codes: Tensor, bits: int) -> Tensor:
    """Packs as compressed-tensors did before 0.18."""
    per_word = 32 // bits
    fields = torch.nn.functional.pad(codes.long() + 2 ** (bits - 1), (0, -codes.shape[1] % per_word))
    return (fields.unflatten(1, (-1, per_word)) << torch.arange(per_word) * bits).sum(2).int()


def compressed_early() -> None:
    """What the library no longer writes, with answers by the formula."""
    stored: Tensors = {}
    expected = {}
    in_order = torch.arange(64, dtype=torch.int32) // 16
    for module in "shuffled", "unset", "plain_zeros":
        codes, zeros, scale = torch.randint(-4, 4, (11, 64)), torch.randint(-4, 4, (11, 4)), scales(11, 4).half()
        groups = in_order if module == "unset" else in_order[torch.randperm(64)]
        expected[f"{module}.weight"] = (codes - zeros[:, groups]).float() * scale[:, groups].float()
        stored |= {
            f"{module}.weight_packed": wordwise(codes, 3),
            f"{module}.weight_shape": torch.tensor(codes.shape),
            f"{module}.weight_scale": scale,
            f"{module}.weight_zero_point": zeros.char() if module == "plain_zeros" else wordwise(zeros.T, 3).T,
            f"{module}.weight_g_idx": torch.full_like(groups, -1) if module == "unset" else groups,
        }
    weights = {"num_bits": 3, "type": "int", "symmetric": False, "group_size": 16, "actorder": "group"}
    settings = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "quantization_status": "frozen",
        "sparsity_config": {"format": "dense", "global_sparsity": 1.2},
    }
    write("ct-early", stored, expected, settings)


def compressed_tensors() -> None:
    packed, fp4, mx = "pack-quantized", {"num_bits": 4, "type": "float"}, {"group_size": 32, "scale_dtype": torch.uint8}
    compressed("ct-int4", {"a": (group("Linear", packed, num_bits=4, group_size=32), (6, 96))}, packed)
    modules = {
        "asym": (group("asym", packed, num_bits=4, group_size=16, symmetric=False), (11, 32)),
        "odd": (group("re:od+$", packed, num_bits=5, strategy="channel", symmetric=False), (9, 61)),
        "whole": (group("whole", packed, num_bits=2, symmetric=False), (3, 21)),
        "int8": (group("int8", "int-quantized", strategy="channel", symmetric=False), (5, 12)),
        "naive": (group("naive", "naive-quantized", type="float"), (5, 12)),
        "block": (group("block", "float-quantized", type="float", strategy="block", block_structure=[4, 8]), (6, 20)),
        "nvfp4": (group("nvfp4", "nvfp4-pack-quantized", **fp4, strategy="tensor_group", group_size=16), (5, 32)),
        "mxfp4": (group("mxfp4", "mxfp4-pack-quantized", **fp4, **mx), (3, 64)),
        "mxfp8": (group("mxfp8", "mxfp8-quantized", type="float", **mx), (3, 64)),
        "linear": (group("Linear", packed, num_bits=4, group_size=16), (3, 32)),
        "embedding": (group("Embedding", packed, num_bits=8, group_size=8), (3, 16)),
    }
    compressed("ct-mixed", modules, "mixed-precision")
    compressed_early()


def modelopt_module(algorithm: str) -> tuple[Tensors, Tensor]:
    weight = torch.randn(6, 64) / 30
    if algorithm == "NVFP4":
        codes, scale, second = NVFP4QTensor.quantize(weight, 16)
        dense = codes.dequantize(torch.float32, scale=scale, double_scale=second, block_sizes={-1: 16})
        return {"weight": codes._quantized_data, "weight_scale": scale, "weight_scale_2": second}, dense
    if algorithm == "MXFP8":
        codes, scale = MXFP8QTensor.quantize(weight)
        return {"weight": codes._quantized_data, "weight_scale": scale}, codes.dequantize(torch.float32, scale=scale)
    blocks = {-1: 128, -2: 128} if algorithm == "FP8_PB_WO" else None
    weight = torch.randn(130, 4) if blocks else weight
    codes, scale = FP8QTensor.quantize(weight, axis=0 if "CHANNEL" in algorithm else None, block_sizes=blocks)
    dense = codes.dequantize(torch.float32, scale=scale, block_sizes=blocks)
    saved = scale[:, None, :, None] if blocks else scale.squeeze()
    return {"weight": codes._quantized_data, "weight_scale": saved}, dense


def modelopt() -> None:
    def case(name: str, modules: dict[str, str], settings: Json, *, in_config: bool) -> None:
        stored, expected = {"k_proj.k_scale": ONE}, {}
        for module, algorithm in modules.items():
            tensors, expected[f"{module}.weight"] = modelopt_module(algorithm)
            stored |= {f"{module}.{part}": tensor for part, tensor in tensors.items()} | {f"{module}.input_scale": ONE}
        if name == "modelopt-fp8":  # stacked experts share one scale, and the library has no function for them
            codes = float8(2, 3, 4)
            stored |= {"experts.down_proj": codes, "experts.down_proj_weight_scale": ONE}
            expected["experts.down_proj"] = codes.float() * ONE
        file = {"producer": {"name": "modelopt"}, "quantization": settings | {"kv_cache_quant_algo": "FP8"}}
        write(name, stored, expected, convert_hf_quant_config_format(file) if in_config else file)

    case("modelopt-fp8", {"a": "FP8"}, {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}, in_config=False)
    case("modelopt-nvfp4", {"a": "NVFP4"}, {"quant_algo": "NVFP4", "group_size": 16}, in_config=True)
    layers = {"a": "FP8_PER_CHANNEL_PER_TOKEN", "b": "FP8_PB_WO", "c": "MXFP8", "experts": "NVFP4"}
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {k: {"quant_algo": v} for k, v in layers.items()}}
    case(
        "modelopt-mixed", {k.replace("experts", "experts.0.w1"): v for k, v in layers.items()}, settings, in_config=True
    )


if __name__ == "__main__":
    for scheme in fp8, gpt_oss, compressed_tensors, modelopt:
        torch.manual_seed(0)
        scheme()
