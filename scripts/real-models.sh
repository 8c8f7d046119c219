#!/usr/bin/env bash
# usage: scripts/real-models.sh [CHECK...]
#
# Downloads real models, mounts them and compares every tensor with what their own library loads.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

run_python dev real_models "$@"
