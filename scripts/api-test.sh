#!/usr/bin/env bash
# usage: scripts/api-test.sh [--record COMMIT]
#
# Fails if one of the five packages of docs/library.md has lost or changed a name that the released commit exports.
# That commit's names are kept in testdata/released/api.zip, so a clone without history can be checked too.
# --record replaces them with COMMIT's.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit

[[ $# == 0 || $# == 2 && $1 == --record ]] || die "usage: scripts/api-test.sh [--record COMMIT]"
released=$root/testdata/released/api.zip
promised=(formats formats/tensor formats/safetensors formats/zt fs)
apidiff=$(go_tool golang.org/x/exp/cmd/apidiff v0.0.0-20261211212107-2c960c75c82f)

if (($#)); then
  require zip command -v zip
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  git archive "$2" | tar -x -C "$scratch"
  (cd "$scratch" && GOFLAGS=-trimpath "$apidiff" -m -w "$released" tensorfs)
  # The archive has one member for each package, and apidiff reports nothing about a package that it lacks.
  members=("${promised[@]/#/tensorfs/}")
  zip --quiet --delete "$released" 'tensorfs/*' --exclude "${members[@]/%/.x}"
  exit
fi

# apidiff exits with 0 whatever it finds, and names each internal package that it passes over.
broken=$("$apidiff" -m -incompatible "$released" tensorfs 2> >(sed '/^Ignoring internal package/d' >&2))
[[ -z $broken ]] || die "programs written against the release would break:"$'\n'"$broken"
