#!/usr/bin/env bash
# usage: scripts/serve-test.sh [CLIENT...]
#
# Reads a model from `tensorfs serve` with curl, boto3 and rclone, and compares it with what safetensors loads.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

require curl command -v curl
require rclone command -v rclone
run_python dev serve_test "$@"
