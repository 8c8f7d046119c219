import os
import platform
import sys
import tempfile

from bench import memory, speed
from harness import WORK, cli

ROWS = (speed.fromfile_distilgpt2, speed.fromfile_llama, memory.memory_raw, memory.memory_zstd)

rows = cli.choose("scripts/bench.sh", ROWS)
# Caches belong on the models' disk; /tmp may be memory.
WORK.mkdir(parents=True, exist_ok=True)
tempfile.tempdir = str(WORK)
print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
# A row fails on wrong bytes. A missed target is only printed, since that depends on the machine.
sys.exit(cli.run("bench", rows))
