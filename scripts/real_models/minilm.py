"""all-MiniLM-L6-v2 as ONNX, compared with what `onnx.numpy_helper.to_array` gives for each tensor."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

from harness import TENSORFS, same
from harness.clients import check_tree
from harness.mount import index, mounted
from oracles import from_library


def _download(name: str) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}"))


def onnx_plain() -> None:
    """MiniLM's model.onnx in the hub's cache"""
    _check(_download("model.onnx"))


def onnx_quantized() -> None:
    """MiniLM's model_quantized.onnx in the hub's cache"""
    _check(_download("model_quantized.onnx"))


def onnx_external() -> None:
    """MiniLM with external data, behind symlinks as the hub's cache keeps them"""
    original = _download("model.onnx")
    with tempfile.TemporaryDirectory() as scratch:
        folder, blobs = Path(scratch, "snapshots/main/onnx"), Path(scratch, "blobs")
        folder.mkdir(parents=True)
        blobs.mkdir()
        onnx.save(onnx.load(original), folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
        for file in sorted(folder.iterdir()):
            blob = file.rename(blobs / hashlib.sha256(file.read_bytes()).hexdigest())
            file.symlink_to(f"../../../blobs/{blob.name}")
        with mounted(folder / "model.onnx") as root:
            embeddings = index(root)["embeddings.word_embeddings.weight"]
            same("the file of the embeddings", Path(embeddings["storage"]["file"]).name, "model.onnx_data")
            check_tree(root, from_library(original))


def _check(model: Path) -> None:
    with mounted(model) as root:
        check_tree(root, from_library(model))
        _check_consumers(model, root)


def _check_consumers(model: Path, root: Path) -> None:
    """Each initializer's sidecar names the nodes that take it, and its row in `ls` the first of them."""
    graph, entries = onnx.load(model).graph, index(root)
    listing = subprocess.check_output([TENSORFS, "ls", model], text=True, timeout=120)
    rows = {line.split()[0]: line.split() for line in listing.splitlines() if line}
    for name in (tensor.name for tensor in graph.initializer):
        want = [
            {"node": node.name, "op": node.op_type, "input": position}
            for node in graph.node
            for position, taken in enumerate(node.input)
            if taken == name
        ]
        same(f"consumers of {name!r}", entries[name]["attributes"]["consumers"], want)
        same(f"ls shows the node that takes {name!r}", want[0]["node"] in rows[name], True)
    print(f"  {len(graph.initializer)} initializers with their nodes")


JOBS = (onnx_plain, onnx_quantized, onnx_external)
