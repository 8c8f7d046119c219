import os
import platform
import sys
import tempfile

import bench
from harness import WORK, cli

rows = cli.choose("scripts/bench.sh", cli.jobs_of(bench))
# Caches belong on the models' disk; /tmp may be memory.
WORK.mkdir(parents=True, exist_ok=True)
tempfile.tempdir = str(WORK)
print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
# A row fails on wrong bytes. A missed target is only printed, since that depends on the machine.
sys.exit(cli.run("bench", rows))
