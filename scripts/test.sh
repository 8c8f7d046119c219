#!/usr/bin/env bash
# usage: scripts/test.sh
#
# Runs all tests, after setting up the Python that they need in .venv.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit

require fuse3 command -v fusermount3
require jq command -v jq
build
venv=$(scripts/venv.sh test)
export PATH=$venv/bin:$PATH

if command -v "$(go env CC)" >/dev/null; then
  CGO_ENABLED=1 go test -count=1 -timeout 40m -race ./...
else
  echo "No C compiler: testing without the race detector." >&2
  CGO_ENABLED=0 go test -count=1 -timeout 40m ./...
fi
scripts/mount-test.sh
scripts/convert-test.sh
