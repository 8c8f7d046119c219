import sys

from harness import cli
from real_models import distilgpt2

CHECKS = (distilgpt2.hub_folder, distilgpt2.zt1_raw, distilgpt2.zt1_zstd)

sys.exit(cli.run("real-models", cli.choose("scripts/real-models.sh", CHECKS)))
