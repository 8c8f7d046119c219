"""Builds the `tensorfs` program with Go, and puts it among a wheel's scripts.

GOOS and GOARCH choose another platform, and TENSORFS_VERSION another version than git's.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

# The program is static, so it suits every C library. Go 1.26 needs macOS 12.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux_2_17_x86_64.manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        version = subprocess.check_output(["bash", "scripts/package/version.sh"], cwd=self.root, text=True)
        metadata["version"] = version.strip()


class Program(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building tensorfs needs Go (https://go.dev/doc/install); a ready-made wheel does not")
        self._stage = tempfile.TemporaryDirectory()
        stage = Path(self._stage.name)
        # The module of an editable install runs the checkout's program.
        program = Path(self.root, "bin/tensorfs") if version == "editable" else stage / "tensorfs"
        link_flags = f"-s -w -X main.version={self.metadata.version}"
        self._run("go", "build", "-trimpath", "-ldflags", link_flags, "-o", str(program), "./cmd/tensorfs")
        (stage / "NOTICES").write_bytes(self._run("bash", "scripts/package/notices.sh"))

        platform = "/".join(self._run("go", "env", "GOOS", "GOARCH").decode().split())
        if platform in PLATFORM_TAGS:
            build_data["tag"] = f"py3-none-{PLATFORM_TAGS[platform]}"
        else:
            build_data["infer_tag"] = True
        build_data["pure_python"] = False
        build_data["shared_scripts"][str(program)] = "tensorfs"
        build_data["extra_metadata"][str(stage / "NOTICES")] = "NOTICES"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._stage.cleanup()

    def _run(self, *command: str) -> bytes:
        return subprocess.check_output(command, cwd=self.root, env=os.environ | {"CGO_ENABLED": "0"})
