import sys

import real_models
from harness import cli

sys.exit(cli.run("real-models", cli.choose("scripts/real-models.sh", cli.jobs_of(real_models))))
