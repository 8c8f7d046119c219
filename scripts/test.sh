#!/usr/bin/env bash
# usage: scripts/test.sh [--all]
#
# Runs the tests, after setting up the Python that they need in .venv. --all takes several times as long: it adds
# the race detector, the large cases and scripts/convert-test.sh.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit

[[ $# == 0 || $* == --all ]] || die "usage: scripts/test.sh [--all]"
require fuse3 command -v fusermount3
require jq command -v jq
require curl command -v curl
build
venv=$(scripts/venv.sh test)
export PATH=$venv/bin:$PATH

# go test would vet every dependency first, which takes a third as long as compiling it. .ci/run vets.
if [[ $* == --all ]]; then
  require gcc command -v gcc # for the race detector
  require libc6-dev test -f /usr/include/stdlib.h
  require xfsprogs command -v mkfs.xfs
  CGO_ENABLED=1 go test -count=1 -vet=off -timeout 40m -race ./...
  scripts/convert-test.sh
else
  go test -count=1 -vet=off -short ./...
fi
python -m unittest discover --start-directory python
scripts/mount-test.sh
