"""Rows that read a zstd .zt, tensor by tensor in file order, starting with an empty cache."""

import contextlib
import json
from pathlib import Path

import cbor2
import numpy as np
import zstandard

import zt2_manifest
from bench import pagecache, peers
from bench.contenders import Locations, fromfile, read_once, through
from bench.race import Contender, race
from bench.subjects import Subject, on_both
from bench.timing import Arrays, Sample, timed
from harness import models
from harness.environment import run_module
from harness.mount import mounted

Frames = dict[str, memoryview]  # each tensor's compressed bytes, in file order


def zt1_first(subject: Subject) -> None:
    """first read of a zstd .zt 1.2"""
    model, frames = _zt1(subject)

    def package() -> Sample:
        pagecache.warm(model)
        return Sample(*json.loads(run_module("ztensor1", "bench.load_zt1", model)))

    _first(subject, model, frames, package)


def zt1_second(subject: Subject) -> None:
    """second read of a zstd .zt 1.2"""
    _second(subject, *_zt1(subject))


def zt2_second(subject: Subject) -> None:
    """second read of a zstd .zt 2"""
    _second(subject, *_zt2(subject))


def _first(subject: Subject, model: Path, frames: Frames, package: Contender) -> None:
    spans = {name: subject.spans[name] for name in frames}

    def decode() -> Arrays:
        decoder = zstandard.ZstdDecompressor()
        arrays = {name: np.empty(len(at), np.uint8) for name, at in spans.items()}
        for name, array in arrays.items():
            decoder.stream_reader(frames[name], read_across_frames=True).readinto(array.data)
        return arrays

    everyone = {
        "libzstd": lambda: timed(decode),
        "tensorfs": through(mounted, model, spans, read_once),
        "ztensor": package,
        "squashfuse": through(peers.PEERS["squashfuse"].mounted, peers.squashfs(subject, zstd=True), spans, read_once),
    }
    race(everyone, subject.digests, {"libzstd": 1.2})


def _second(subject: Subject, model: Path, frames: Frames) -> None:
    spans = {name: subject.spans[name] for name in frames}

    def read_again(locations: Locations) -> Sample:
        fromfile(locations)
        return read_once(locations)

    everyone = {
        "plain files": through(contextlib.nullcontext, subject.plain(), spans, read_again),
        "tensorfs": through(mounted, model, spans, read_again),
    }
    race(everyone, subject.digests, {"plain files": 0.75})


def _zt1(subject: Subject) -> tuple[Path, Frames]:
    model = subject.form("zstd-1.zt", lambda path: models.write_zt1(subject.file, path, "zstd"))
    data = model.read_bytes()
    # The file ends with the manifest, its length and the magic.
    objects = cbor2.loads(data[-16 - int.from_bytes(data[-16:-8], "little") : -16])["objects"]
    parts = {name: tensor["components"]["data"] for name, tensor in objects.items()}
    return model, _frames(data, [(part["offset"], part["length"], name) for name, part in parts.items()])


def _zt2(subject: Subject) -> tuple[Path, Frames]:
    model = subject.form("zstd-2.zt", lambda path: models.write_zt2(subject.file, path, encoding="zt.zstd-seekable/1"))
    data, manifest = zt2_manifest.split(model)
    blobs = {name: tensor["parts"]["data"]["blob"] for name, tensor in manifest["objects"].items()}
    return model, _frames(data, [(offset, length, name) for name, (offset, length) in blobs.items()])


def _frames(data: bytes, extents: list[tuple[int, int, str]]) -> Frames:
    return {name: memoryview(data)[offset : offset + length] for offset, length, name in sorted(extents)}


JOBS = on_both(zt1_first, zt1_second, zt2_second)
