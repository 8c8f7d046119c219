#!/usr/bin/env bash
# usage: scripts/s3-test.sh
#
# Tests s3:// sources against SeaweedFS on loopback, after installing it from conda-forge with micromamba.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit

prefix=$root/.tools/seaweedfs
export PATH=$prefix/bin:$PATH
if ! command -v weed >/dev/null; then
  command -v micromamba >/dev/null || die "put SeaweedFS's weed, or micromamba to install it with, on the PATH"
  micromamba create -qy -p "$prefix" -c conda-forge seaweedfs
fi
go test -count=1 -tags s3 -run TestS3 ./internal/test/e2e
