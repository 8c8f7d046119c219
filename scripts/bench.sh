#!/usr/bin/env bash
# usage: scripts/bench.sh [ROW...]
#
# Measures speed against a baseline in the same run, and memory. --help lists the rows.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

run_python models bench "$@"
