#!/usr/bin/env bash
# usage: scripts/mount-test.sh [MODEL...]
#
# Mounts each model, or a few fixtures, and compares what numpy, ls, cat and dd get with known values.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

run_python test mount_test "$@"
