#!/usr/bin/env bash
# usage: scripts/bench.sh [--rounds N] [--binary BUILD] [--report DIR | --against BUILD...] [ROW...]
#
# Measures speed against baselines and peers in the same run, and memory. --help lists the rows.
# With --against, compares with other builds instead, and skips the rows that they cannot run.
# A build is a commit or the path of a binary.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

require bindfs command -v bindfs
require squashfuse command -v squashfuse_ll
require squashfs-tools command -v mksquashfs
unset PYTHONDONTWRITEBYTECODE # or each lazy import of a library is compiled anew, and timed
run_python dev bench "$@"
