"""The Run:ai streamer, through which vLLM and SGLang load from S3, on `tensorfs serve`.

Run as a program, it prints the digest of each tensor under an S3 prefix: python -m real_models.streamer s3://...
"""

import hashlib
import json
import subprocess
import sys

from harness import same
from harness.environment import python_of
from harness.serve import served


def runai_streamer() -> None:
    """the Run:ai streamer on distilgpt2, cast to float16 and cut into shards"""
    from safetensors.numpy import load_file

    from harness import models  # it needs ztensor, which the frameworks environment lacks

    original = models.snapshot(models.DISTILGPT2)
    stored = load_file(original / "model.safetensors")
    want = {name: hashlib.sha256(values.astype("float16").tobytes()).hexdigest() for name, values in stored.items()}
    with served(original, "--dtype=float16", "--max-shard-size=50MB") as server:
        prefix = f"s3://{server.bucket}/.tensorfs/safetensors"
        command = [str(python_of("frameworks")), "-P", "-m", __name__, prefix]
        same("the tensors", json.loads(subprocess.check_output(command, env=server.s3_environment())), want)
    print(f"  all {len(want)} tensors equal numpy's cast")


def _stream(prefix: str) -> dict[str, str]:
    from runai_model_streamer import SafetensorsStreamer, list_safetensors  # only in the frameworks environment

    with SafetensorsStreamer() as streamer:
        streamer.stream_files(list_safetensors(prefix))
        return {name: hashlib.sha256(values.numpy().tobytes()).hexdigest() for name, values in streamer.get_tensors()}


JOBS = (runai_streamer,)

if __name__ == "__main__":
    json.dump(_stream(sys.argv[1]), sys.stdout)
