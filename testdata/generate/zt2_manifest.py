"""Writes what the ztensor package reads but has no call for: the root of a sharded model, and other digests."""

import hashlib
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cbor2
import xxhash

MAGIC = b"\x89ZT2\r\n\x1a\n"
FOOTER = struct.Struct("<QQQII8s")
ALIGNMENT = 4096

Manifest = dict[str, Any]


def split(path: Path) -> tuple[bytes, Manifest]:
    """The bytes before a file's manifest, and the manifest."""
    data = path.read_bytes()
    offset, length, *_ = FOOTER.unpack(data[-FOOTER.size :])
    return data[:offset], cbor2.loads(data[offset : offset + length])


def join(path: Path, blobs: bytes, manifest: Manifest) -> None:
    encoded = cbor2.dumps(manifest, canonical=True)
    blobs += bytes(-len(blobs) % ALIGNMENT)
    footer = FOOTER.pack(len(blobs), len(encoded), xxhash.xxh3_64_intdigest(encoded), 2, 0, MAGIC)
    path.write_bytes(blobs + encoded + footer)


def sha256(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def shard_path(root: Path, name: str) -> Path:
    return root.with_name(f"{root.stem}-{name}.zt")


def add_shards(root: Path, shards: Mapping[str, Path]) -> None:
    """Adds to `root` the tensors of other files, which become its shards."""
    blobs, manifest = split(root)
    for name, path in shards.items():
        manifest.setdefault("shards", {})[name] = {"size": path.stat().st_size, "digest": sha256(path.read_bytes())}
        objects = split(path)[1]["objects"]
        for tensor in objects.values():
            for part in tensor["parts"].values():
                part["shard"] = name
        manifest["objects"] |= objects
    join(root, blobs, manifest)
