# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "torch==2.16.0"]
# ///
"""Writes testdata/quantized/affine.pt. The float32 answers are those of Tensor.dequantize on x86-64."""

import hashlib

import torch
from torch import Tensor

import answers
import torch_models

PACKED = {torch.quint4x2: "uint4", torch.quint2x4: "uint2"}
SHAPE = (3, 5, 7)


def per_channel(dtype: torch.dtype, axis: int, step: float, zero_points: Tensor) -> Tensor:
    scales = (torch.rand(SHAPE[axis], dtype=torch.float64) + 1) * step
    return torch.quantize_per_channel(torch.randn(SHAPE), scales, zero_points[: SHAPE[axis]], axis, dtype)


def tensors() -> dict[str, Tensor]:
    made = {}
    for dtype, step, zero in [
        (torch.qint8, 0.0123, -7),
        (torch.quint8, 0.0123, 131),
        (torch.qint32, 1.23e-8, 123456789),
        (torch.quint4x2, 0.31, 7),
        (torch.quint2x4, 0.9, 2),
    ]:
        name = str(dtype).removeprefix("torch.")
        made[name] = torch.quantize_per_tensor(torch.randn(SHAPE), step, zero, dtype)
        for axis in range(len(SHAPE)):
            if dtype not in PACKED:
                made[f"{name}_axis{axis}"] = per_channel(dtype, axis, step, zero + torch.arange(7))
            if dtype != torch.qint32:  # torch cannot make these
                made[f"{name}_axis{axis}_float"] = per_channel(dtype, axis, step, zero + torch.rand(7))
    extremes = torch.tensor([-(2**31), 2**31 - 1, 0], dtype=torch.int32)
    made["wrapping"] = torch._make_per_tensor_quantized_tensor(extremes, 0.1, 5)
    made["scalar"] = torch.quantize_per_tensor(torch.tensor(1.5), 0.1, 3, torch.qint8)
    made["transposed"] = made["qint8"].transpose(0, 2)
    return made


def answer(name: str, tensor: Tensor) -> answers.Answer:
    codes = tensor.int_repr()
    parts = {"data": torch_models.part(codes)}
    if tensor.dtype in PACKED:
        parts["data"]["dtype"] = PACKED[tensor.dtype]
    layout = str(tensor.qscheme()).removeprefix("torch.").removesuffix("_float_qparams")
    if layout == "per_channel_affine":
        parts["scales"] = torch_models.part(tensor.q_per_channel_scales())
        parts["zero_points"] = torch_models.part(tensor.q_per_channel_zero_points())
    digest = hashlib.sha256(tensor.dequantize().numpy().tobytes()).hexdigest()
    return {**answers.with_parts(name, layout, tensor.shape, parts), "f32_sha256": digest}


if __name__ == "__main__":
    torch.manual_seed(0)
    path, saved = answers.TESTDATA / "quantized" / "affine.pt", tensors()
    path.parent.mkdir(exist_ok=True)
    torch.save(saved, path)
    answers.write(path, torch_models.ORIGIN, [answer(name, tensor) for name, tensor in saved.items()])
