"""Has each format's own library load what convert writes."""

import functools
import json
from pathlib import Path

from safetensors import safe_open

from answers import Answer
from convert_test.converted import converted
from harness import CHECKOUT, same
from harness.cli import Job
from harness.environment import run_module
from harness.mount import read_json, tensorfs
from oracles import expected, from_library

_TESTDATA = CHECKOUT / "testdata"
_EVERY_TYPE = _TESTDATA / "safetensors/dtypes.safetensors"
# For each version: a source whose types its library can load, and its digests.
_VERSIONS = {
    "1.2": (_TESTDATA / "zt1/v1_2-raw.zt", ("none", "crc32c", "sha256")),
    "2": (_EVERY_TYPE, ("xxh3", "sha256")),
}


def jobs() -> dict[str, Job]:
    found: dict[str, Job] = {"safetensors": _whole, "safetensors shards": _sharded, "safetensors metadata": _metadata}
    for version, (source, digests) in _VERSIONS.items():
        for digest in digests:
            for name, zstd in (("raw", False), ("zstd", True)):
                found[f".zt {version} {name} {digest}"] = functools.partial(_zt, source, version, digest, zstd)
    return found


def _check_loads(out: Path, source: Path) -> None:
    def facts(case: Answer) -> dict[str, object]:
        return {t["name"]: (t["dtype"], t["shape"], t["sha256"]) for t in case["tensors"]}

    got, want = facts(from_library(out)), facts(expected(source))
    for name in sorted({*got, *want}):
        same(repr(name), got.get(name), want.get(name))


def _whole() -> None:
    with converted(_EVERY_TYPE, "model.safetensors") as (out, _):
        _check_loads(out, _EVERY_TYPE)


def _sharded() -> None:
    with converted(_EVERY_TYPE, "model.safetensors", "--max-shard-size", "256") as (out, _):
        index = out.with_name("model.safetensors.index.json")
        _check_loads(index, _EVERY_TYPE)
        contents, tensors = read_json(index), expected(_EVERY_TYPE)["tensors"]
        same("names in the index", sorted(contents["weight_map"]), sorted(t["name"] for t in tensors))
        same("total_size", contents["metadata"]["total_size"], sum(t["nbytes"] for t in tensors))
        same("more than one shard", len(set(contents["weight_map"].values())) > 1, True)


def _metadata() -> None:
    source = _TESTDATA / "safetensors/metadata.safetensors"
    with converted(source, "model.safetensors") as (out, _), safe_open(out, "numpy") as opened:
        for key, value in expected(source)["metadata"].items():
            same(f"metadata {key!r}", (opened.metadata() or {}).get(key), value)


def _zt(source: Path, version: str, digest: str, zstd: bool) -> None:
    flags = ("--zt-version", version, "--digest", digest, *(["--zstd"] if zstd else []))
    with converted(source, "model.zt", *flags) as (out, _):
        _check_loads(out, source)
        listing = json.loads(tensorfs("ls", "--json", out).stdout)
        stored = [entry["storage"] for entry in listing["tensors"]]
        same("major version", listing["version"][0], version[0])
        same("digests", {part.get("digest", "none").split(":")[0] for part in stored}, {digest})
        same("compressed", any("zstd" in part.get("encoding", "") for part in stored), zstd)
        if version == "2":
            counts = json.loads(run_module("dev", "convert_test.verify_zt2", out))
            same("parts with and without a verified digest", counts, [len(stored), 0])
