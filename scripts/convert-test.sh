#!/usr/bin/env bash
# usage: scripts/convert-test.sh [FOLDER...]
#
# Has safetensors and both versions of ztensor load what `tensorfs convert` writes. Then takes every case
# of the folders, or a few fixtures, through .zt 2 and compares a mount of the result with its expect file.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

run_python test convert_test "$@"
