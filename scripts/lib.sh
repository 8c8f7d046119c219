# shellcheck shell=bash
# What the scripts share. Source it; it leaves the working directory alone.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
tensorfs=$root/bin/tensorfs
# The servers that these scripts start log here, not in the home folder.
export XDG_STATE_HOME=$root/.tools/state
# One setting for every build, as tensorfs is released, so that Go compiles each package once.
export CGO_ENABLED=0

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# require PACKAGE COMMAND...: unless COMMAND succeeds, installs the Debian package (as root) or says how to.
require() {
  local package=$1
  shift
  "$@" &>/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "$package is missing; on Debian or Ubuntu, run: sudo apt-get install $package"
  fi
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" >&2
  "$@" >/dev/null || die "installed $package, but this still fails: $*"
}

# go_tool PACKAGE VERSION: prints the path of a Go program, after installing it in .tools if it is missing.
go_tool() {
  local program=$root/.tools/${1##*/}-$2/${1##*/}
  [[ -x $program ]] || GOBIN=${program%/*} go install "$1@$2" >&2 || die "cannot install $1@$2"
  echo "$program"
}

build() {
  command -v go >/dev/null || die "Go is missing; see https://go.dev/doc/install"
  go build -C "$root" -o "$tensorfs" ./cmd/tensorfs
}

# run_python ENVIRONMENT PACKAGE [ARGUMENT...]: builds tensorfs, then becomes a Python package of scripts/.
run_python() {
  local python
  python=$("$root/scripts/venv.sh" "$1")/bin/python
  shift
  require fuse3 command -v fusermount3
  build
  PYTHONPATH=$root/python:$root/scripts:$root/testdata/generate exec "$python" -P -m "$@"
}
