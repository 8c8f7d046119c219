"""Prints what `torch.load` gives for a checkpoint, or for the shards of an index or its folder.

Unless given --trusted, it loads with `weights_only`, which runs no code. PyTorch then refuses legacy files,
protocols other than 2, whole modules, TorchScript and most foreign objects: those need an expect file.
"""

import argparse
import json
import sys
from pathlib import Path

import torch

from torch_models import plain_values, tensors


def load(path: Path, trusted: bool) -> object:
    if path.is_dir():
        path /= "pytorch_model.bin.index.json"
    if path.name.endswith(".index.json"):
        files = json.loads(path.read_bytes())["weight_map"]
        shards = (torch.load(path.parent / file, "cpu", weights_only=not trusted) for file in set(files.values()))
        return {name: tensor for shard in shards for name, tensor in shard.items()}
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(path, "cpu", weights_only=not trusted)


if __name__ == "__main__":
    model = Path(sys.argv[1])
    tree = load(model, trusted="--trusted" in sys.argv[2:])
    json.dump({"tensors": list(tensors(tree, model.stem)), "metadata": plain_values(tree)}, sys.stdout)
