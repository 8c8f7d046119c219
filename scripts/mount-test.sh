#!/usr/bin/env bash
# usage: scripts/mount-test.sh [MODEL...]
#
# Mounts each model, or fixtures of every format, and compares what numpy, safetensors, ls, cat and dd get
# from the tree and its views with known values.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

run_python test mount_test "$@"
