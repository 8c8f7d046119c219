import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import boto3
import numpy as np
from botocore.exceptions import ClientError
from safetensors.numpy import load, load_file, save_file

from harness import cli, same
from harness.serve import Server, served

_VIEW = ".tensorfs/safetensors"
_RANDOM = np.random.default_rng(0)
# Large enough for clients to fetch in parts, and numerous enough for a listing to have pages.
_STORED = {"large": _RANDOM.standard_normal((3000, 2000), np.float32), "a b+c/%é": np.ones(3, np.float32)} | {
    f"small.{number}": np.full(2, number, np.float32) for number in range(600)
}
_WANT = {name: values.astype(np.float16).tobytes() for name, values in _STORED.items()}


@contextlib.contextmanager
def _serve(*flags: str) -> Iterator[tuple[Server, Path]]:
    """Yields a server of the model cast to float16, and a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        save_file(_STORED, Path(scratch, "model.safetensors"))
        with served(Path(scratch, "model.safetensors"), "--dtype=float16", *flags) as server:
            yield server, Path(scratch)


def curl() -> None:
    """a whole view, a range and a wrong name"""
    with _serve() as (server, _):
        view = subprocess.check_output(["curl", "-fsS", f"{server.url}{_VIEW}/model.safetensors"])
        same("the view", {name: values.tobytes() for name, values in load(view).items()}, _WANT)
        rows = subprocess.check_output(["curl", "-fsS", "-r", "4000-11999", f"{server.url}large.bin"])
        same("two rows", rows, _WANT["large"][4000:12000])
        refused = subprocess.run(["curl", "-fs", f"{server.endpoint}/other/large.bin"], check=False)
        same("curl's status for a wrong name", refused.returncode, 22)


def boto() -> None:
    """a listing in pages, a download in parts and a missing key"""
    with _serve() as (server, scratch), mock.patch.dict(os.environ, server.s3_environment(), clear=True):
        s3 = boto3.client("s3")
        for call in ("list_objects_v2", "list_objects"):
            pages = s3.get_paginator(call).paginate(Bucket=server.bucket)
            sizes = {item["Key"]: item["Size"] for page in pages for item in page["Contents"]}
            listed = {key.removesuffix(".bin"): size for key, size in sizes.items() if key.endswith(".bin")}
            same(f"the sizes from {call}", listed, {name: len(data) for name, data in _WANT.items()})
        for name in ("large", "a b+c/%é"):
            s3.download_file(server.bucket, f"{name}.bin", str(scratch / "download"))
            same(name, (scratch / "download").read_bytes(), _WANT[name])
        code = None
        try:
            s3.get_object(Bucket=server.bucket, Key="missing.bin")
        except ClientError as error:
            code = error.response["Error"]["Code"]
        same("the error for a missing key", code, "NoSuchKey")


def rclone() -> None:
    """a copy of a sharded view, as S3 and as plain HTTP"""
    with _serve("--max-shard-size=1M") as (server, scratch):
        as_s3 = ["--s3-provider", "Other", "--s3-endpoint", server.endpoint, f":s3:{server.bucket}/{_VIEW}"]
        as_http = ["--http-url", server.url, f":http:{_VIEW}"]
        for protocol, source in (("s3", as_s3), ("http", as_http)):
            command = ["rclone", "--config=", "copy", "--retries=1", *source, str(scratch / protocol)]
            subprocess.check_call(command, env=server.s3_environment())
            shards = sorted((scratch / protocol).glob("*.safetensors"))
            copied = {name: values.tobytes() for shard in shards for name, values in load_file(shard).items()}
            same(f"the copy over {protocol}", (len(shards), copied), (3, _WANT))


sys.exit(cli.run("serve-test", cli.choose("scripts/serve-test.sh", (curl, boto, rclone))))
