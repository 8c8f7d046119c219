# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "autoawq==0.2.9", "bitsandbytes==0.50.2", "gptqmodel==7.7.0", "mlx[cpu]==0.32.5",
#   "torch==2.16.0", "transformers==5.27.1",
# ]
# ///
"""Writes testdata/packed/: GPTQ, AWQ, bitsandbytes and MLX checkpoints, packed by their libraries.

Each folder's expected.safetensors has the weights that the scheme's library computes in float32.
"""

import json
from typing import Any

import bitsandbytes as bnb
import mlx.core as mx
import torch
from awq.models._config import AwqConfig
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from bitsandbytes.backends.default.ops import _dequantize_4bit_compute
from gptqmodel import QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear, TorchQuantEmbeddings
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

import answers

Tensors = dict[str, Tensor]
Json = dict[str, Any]
Module = tuple[Tensors, Tensor]  # what is stored, and the dense weight


def write(case: str, modules: dict[str, Module], **config: object) -> None:
    folder = answers.TESTDATA / "packed" / case
    folder.mkdir(parents=True, exist_ok=True)
    stored = {f"{name}.{key}": part for name, (parts, _) in modules.items() for key, part in parts.items()}
    expected = {f"{name}.weight": dense for name, (_, dense) in modules.items()}
    bias = {"a.bias": torch.zeros(4)}
    for name, tensors in ("model", stored), ("expected", expected):
        save_file({k: v.clone().contiguous() for k, v in (tensors | bias).items()}, folder / f"{name}.safetensors")
    (folder / "config.json").write_text(json.dumps({"dtype": "float16", **config}) + "\n")


def gptq_module(dense: nn.Module, bits: int, group: int, v1: bool, shuffled: bool = False, sym: bool = False) -> Module:
    is_linear = isinstance(dense, nn.Linear)
    inputs, outputs = dense.weight.shape[::-1] if is_linear else dense.weight.shape
    g_idx = torch.arange(inputs, dtype=torch.int32) // (group if group > 0 else inputs)
    grid = (outputs, int(g_idx[-1]) + 1)
    zeros = torch.full(grid, 2 ** (bits - 1)) if sym else torch.randint(0, 2**bits, grid)
    nn.init.normal_(dense.weight)
    dense.bias = None
    kind = TorchQuantEmbeddings if isinstance(dense, nn.Embedding) else TorchLinear
    packed = kind(bits=bits, group_size=group, sym=sym, desc_act=shuffled, in_features=inputs, out_features=outputs)
    scales = (torch.rand(grid) + 1) * 2 / 2**bits
    packed.pack_original(dense, scales, zeros.float(), g_idx[torch.randperm(inputs)] if shuffled else g_idx)
    if v1:
        convert_gptq_v2_to_v1_format_module(packed, QuantizeConfig(bits=bits))
    stored = {key: getattr(packed, key).clone() for key in ("qweight", "qzeros", "scales", "g_idx")}
    if v1:
        convert_gptq_v1_to_v2_format_module(packed, bits, torch.int32)
    packed.scales = packed.scales.float()
    weight = packed.dequantize_weight()
    return stored, weight.T if is_linear else weight


def gptq() -> None:
    def settings(**options: object) -> Json:
        made: Json = QuantizeConfig(offload_to_disk=False, **options).to_dict()
        return made | {"meta": {"quantizer": ["gptqmodel:7.7.0"]}}

    for case, v1 in ("gptq", True), ("gptq_v2", False):
        dynamic = {r"-:.*\.gate$": {}, "+:two": {"bits": 2}, "t": {"bits": 3}, ".*ight": {"bits": 8, "group_size": -1}}
        modules = {
            "a": gptq_module(nn.Linear(80, 8), 4, 32, v1, shuffled=True),
            "two": gptq_module(nn.Linear(48, 16), 2, 32, v1),
            "three": gptq_module(nn.Linear(64, 32), 3, 32, v1),
            "eight": gptq_module(nn.Linear(12, 8), 8, -1, v1),
            "embed_tokens": gptq_module(nn.Embedding(35, 10), 4, 32, v1),
            "h.c_fc": gptq_module(Conv1D(8, 16), 4, 32, v1),
        }
        config = settings(bits=4, group_size=32, sym=False, desc_act=True, format=case, dynamic=dynamic)
        write(case, modules, model_type="gpt2", quantization_config=config)

    stored, dense = gptq_module(nn.Linear(80, 16), 4, 32, True, sym=True)
    del stored["g_idx"]
    write("gptq-early", {"a": (stored, dense)})
    early = {"bits": 4, "group_size": 32, "damp_percent": 0.01, "desc_act": False, "sym": True}
    (answers.TESTDATA / "packed/gptq-early/quantize_config.json").write_text(json.dumps(early) + "\n")


def awq() -> None:
    scales, zeros = ((torch.rand(3, 32) + 1) / 8).half(), torch.randint(0, 16, (3, 32))
    linear = nn.Linear(48, 32, bias=False)
    linear.weight.data = (torch.randint(0, 16, (3, 16, 32)) - zeros[:, None]).mul(scales[:, None]).reshape(48, 32).T
    packed = WQLinear_GEMM.from_linear(linear, 4, 16, scales=scales, zeros=zeros)
    dense = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 16).T
    write(
        "awq",
        {"a": (packed.state_dict(), dense)},
        quantization_config=AwqConfig(q_group_size=16).to_transformers_dict(),
    )


def bnb4_module(shape: tuple[int, ...], kind: str, nested: bool = False, storage: torch.dtype = torch.uint8) -> Module:
    codes, state = bnb.functional.quantize_4bit(
        torch.randn(shape), blocksize=32, quant_type=kind, compress_statistics=nested, quant_storage=storage
    )
    absmax = state.absmax
    if nested:
        absmax = bnb.functional.dequantize_blockwise(absmax, state.state2) + state.offset
    dense = _dequantize_4bit_compute(codes.view(torch.uint8).flatten(), absmax, state.code, 32, shape, torch.float32)
    return {"weight": codes} | {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}, dense


def bitsandbytes() -> None:
    stored, linear = bnb4_module((8, 12), "nf4")  # transformers transposes a Conv1D before it quantises it
    modules = {
        "a": bnb4_module((7, 19), "nf4"),
        "fp4": bnb4_module((2, 4, 24), "fp4"),
        "nested": bnb4_module((83, 100), "nf4", nested=True),
        "posing": bnb4_module((6, 20), "nf4", storage=torch.bfloat16),
        "h.c_fc": (stored, linear.T),
    }
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_quant_storage="bfloat16")
    write("bnb-4bit", modules, model_type="gpt2", quantization_config=config.to_dict())

    layer = bnb.nn.Linear8bitLt(37, 6, bias=False, has_fp16_weights=False).to("cpu")
    dense = bnb.functional.int8_vectorwise_dequant(layer.weight.data, layer.state_dict()["SCB"])
    modules = {"a": (layer.state_dict(), dense), "h.c_fc": (layer.state_dict(), dense)}
    config = BitsAndBytesConfig(load_in_8bit=True)
    write("bnb-int8", modules, model_type="starcoder2", quantization_config=config.to_dict())


def mlx_module(shape: tuple[int, ...], **mode: Any) -> Module:
    codes, *parts = mx.quantize(mx.random.normal(shape).astype(mx.float16), **mode)
    wide = [part if part.dtype == mx.uint8 else part.astype(mx.float32) for part in parts]
    dense = mx.dequantize(codes, *wide, **mode, dtype=mx.float32)
    stored = zip(("weight", "scales", "biases"), (codes, *parts), strict=False)
    return {key: torch.from_dlpack(part) for key, part in stored}, torch.from_dlpack(dense)


def mlx() -> None:
    usual = {"group_size": 32, "bits": 4, "mode": "affine"}
    own: dict[str, Json] = {f"m.bits{bits}": {"group_size": 32, "bits": bits} for bits in (2, 3, 5, 6)}
    own |= {"m.bits8": {"bits": 8}} | {f"m.{mode}": {"mode": mode} for mode in ("mxfp4", "mxfp8", "nvfp4")}
    modules = {name: mlx_module((3, 64), **mode) for name, mode in own.items()}
    modules |= {"a": mlx_module((3, 64), **usual), "switch_mlp.up_proj": mlx_module((2, 3, 64), **usual)}
    config = usual | own | {"a": True, "m.norm": False}
    write("mlx", modules, quantization=config, quantization_config=config)


if __name__ == "__main__":
    torch.manual_seed(0)
    mx.random.seed(0)
    with torch.no_grad():
        for scheme in gptq, awq, bitsandbytes, mlx:
            scheme()
