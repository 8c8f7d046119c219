# /// script
# requires-python = ">=3.11"
# dependencies = ["huggingface_hub", "numpy", "safetensors>=0.8", "torch>=2.8"]
# ///
"""Writes testdata/safetensors/ with the safetensors package. The answers come from the tensors given to it."""

import json
from importlib.metadata import version

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file

import answers

FOLDER = answers.TESTDATA / "safetensors"
ORIGIN = f"safetensors {version('safetensors')}"

Tensors = dict[str, torch.Tensor]

# torch names these as numpy and ml_dtypes do. No writer offers the two 6-bit types.
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
SHAPES = {"scalar": (), "one": (1,), "empty": (0,), "empty_inside": (2, 0, 3), "rank6": (2, 1, 3, 1, 2, 2)}
NAMES = (
    *("", ".", "..", "../up", "/rooted", "a", "a/b", "a//b", "a.bin", "a.json", "A"),
    *("__index__", ".tensorfs/status", "with space", "100%", "dense/kernel:0", "模型.權重", "🙂"),
    *('say "hi"', "back\\slash", "line\nbreak", "nul\x00", "\x1b[31m", "long" * 80),
)


def answer(name: str, tensor: torch.Tensor) -> answers.Answer:
    data = bytes(tensor.flatten().view(torch.uint8).tolist())
    if tensor.dtype == torch.float4_e2m1fn_x2:
        return answers.packed(name, "float4_e2m1fn", [*tensor.shape[:-1], 2 * tensor.shape[-1]], data)
    return answers.packed(name, str(tensor.dtype).removeprefix("torch."), tensor.shape, data)


def write(case: str, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    path = FOLDER / f"{case}.safetensors"
    save_file(tensors, path, metadata)
    answers.write(path, ORIGIN, (answer(*item) for item in tensors.items()), metadata=metadata or {})


def every_dtype() -> Tensors:
    tensors = {name: (torch.rand(3, 4) * 100).to(getattr(torch, name)) for name in DTYPES}
    tensors["bool"] = torch.rand(3, 4) < 0.5
    tensors["complex64"] = torch.randn(3, 4, dtype=torch.complex64)
    tensors["float4_e2m1fn"] = torch.randint(256, (3, 2), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    return tensors


def layers(count: int) -> Tensors:
    return {
        f"model.layers.{layer}.{name}": torch.randn(shape).to(torch.bfloat16)
        for layer in range(count)
        for name, shape in (("weight", (8, 8)), ("bias", (8,)))
    }


def write_sharded(tensors: Tensors) -> None:
    folder = FOLDER / "sharded"
    folder.mkdir(exist_ok=True)
    save_torch_state_dict(dict(tensors), folder, max_shard_size=600)
    (folder / "config.json").write_text(json.dumps({"hidden_size": 8}) + "\n")
    origin = f"huggingface_hub {version('huggingface_hub')}, {ORIGIN}"
    answers.write(folder, origin, (answer(*item) for item in tensors.items()))


def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    write("dtypes", every_dtype())
    write("shapes", {case: torch.randn(shape) for case, shape in SHAPES.items()})
    write("names", {name: torch.randn(2) for name in NAMES})
    write("metadata", layers(1), {"format": "pt", "blank": "", "config": '{"layers": 1}', "note": "größe\n模型"})
    write("no-tensors", {})
    write_sharded(layers(12))


if __name__ == "__main__":
    main()
