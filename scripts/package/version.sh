#!/usr/bin/env bash
# Prints the version to build: TENSORFS_VERSION, the tag of this commit, or one made from the commit's date.
# A copy of the source without git's history is 0.0.0. Run it in the root of the source.

set -euo pipefail

version=${TENSORFS_VERSION:-}
if [[ -z $version && -e .git ]]; then
  version=$(git describe --tags --exact-match --match 'v[0-9]*' --match '[0-9]*' 2>/dev/null ||
    git log -1 --format=0.0.0+git%ct.%h 2>/dev/null || true)
fi
version=${version#v}
echo "${version:-0.0.0}"
