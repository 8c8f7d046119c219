# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "torch==2.16.0"]
# ///
"""Writes the PyTorch file of testdata/sparse/. The answers come from `to_dense`."""

import torch
from torch import Tensor

import answers
import torch_models
from sparse_arrays import FOLDER, with_float32


def repeated(values: Tensor, *axes: int) -> Tensor:
    """Puts the values at random cells of so few that many repeat."""
    coords = torch.stack([torch.randint(size, (len(values),)) for size in axes])
    return torch.sparse_coo_tensor(coords, values, (*axes, *values.shape[1:]))


def one_cell(dtype: torch.dtype, *values: float) -> Tensor:
    return repeated(torch.tensor(values, dtype=dtype), 1)


def coordinate() -> dict[str, Tensor]:
    tensors = {
        "hybrid_short": repeated(torch.randn(12, 2, 3), 3, 2),
        "hybrid_long": repeated(torch.randn(9, 40), 6),
        "hybrid_long_bfloat16": repeated(torch.randn(9, 40).bfloat16(), 6),
        "no_sparse_axis": torch.sparse_coo_tensor(torch.zeros(0, 2), torch.randn(2, 3), (3,)),
        "scalar": torch.tensor(2.5).to_sparse(),
        "no_values": torch.zeros(2, 3).to_sparse(),
        "no_cells": torch.zeros(0, 3).to_sparse(),
        "negative_zero": one_cell(torch.float32, -0.0),
        "float16_overflow": one_cell(torch.float16, 65504, 16, -65504),
        "float16_subnormal": one_cell(torch.float16, 2**-14, -(2**-24)),
        "bfloat16_overflow": one_cell(torch.bfloat16, -3e38, -3e38, 3e38),
        "float64_rounded_once": one_cell(torch.float64, 2**24, 1, 1),
        "int64_rounded_once": one_cell(torch.int64, 2**60, 2**36, 1),
        "bool": repeated(torch.rand(30) < 0.5, 3, 4),
    }
    for dtype in ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8"):
        tensors[dtype] = repeated((torch.randn(60, dtype=torch.float64).abs() * 30).to(getattr(torch, dtype)), 3, 4)
    return tensors


def compressed() -> dict[str, Tensor]:
    tensors = {}
    for layout, block in (("csr", None), ("csc", None), ("bsr", (2, 3)), ("bsc", (2, 3))):
        for case, batch, dense in (
            ("plain", (), ()),
            ("batched", (2, 2), ()),
            ("both", (2,), (2,)),
            ("long", (), (33,)),
        ):
            # The matrices of a batch must have as many entries as each other.
            kept = torch.stack([torch.randperm(6) < 3 for _ in range(torch.Size(batch).numel())])
            mask = kept.view(*batch, 2, 3).repeat_interleave(2, -2).repeat_interleave(3, -1)
            full = torch.randn((*batch, 4, 9, *dense)).half() * mask.view(*mask.shape, *(1 for _ in dense))
            kind = getattr(torch, f"sparse_{layout}")
            tensors[f"{layout}_{case}"] = full.to_sparse(layout=kind, blocksize=block, dense_dim=len(dense))
    indptr, indices = torch.tensor([[0, 3, 3, 4], [2, 0, 2, 1]], dtype=torch.int32)
    return tensors | {"csr_unsorted": torch.sparse_csr_tensor(indptr, indices, torch.randn(4), (3, 3))}


def main() -> None:
    torch.manual_seed(0)
    path, tensors = FOLDER / "sparse-torch.pt", coordinate() | compressed()
    torch.save(tensors, path)
    wanted = [with_float32(torch_models.answer(n, t), t.to_dense().float().numpy()) for n, t in tensors.items()]
    answers.write(path, torch_models.ORIGIN, wanted)


if __name__ == "__main__":
    main()
