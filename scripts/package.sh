#!/usr/bin/env bash
# usage: scripts/package.sh [VERSION]
#
# Builds into dist/, for amd64 and arm64: a static binary, a .deb and an .rpm for Linux, and wheels for Linux and macOS.
# VERSION defaults to the tag of this commit, or else to one made from its date.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit
umask 022

nfpm=$(go_tool github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0)
python=$(scripts/venv.sh test)/bin/python

VERSION=$(TENSORFS_VERSION=${1:-} scripts/package/version.sh)
export VERSION TENSORFS_VERSION=$VERSION
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist

compile() {
  go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$1" ./cmd/tensorfs
}

compile "$stage/tensorfs"
for shell in bash zsh fish; do
  "$stage/tensorfs" completion "$shell" >"$stage/completion.$shell"
done
scripts/package/manual.sh "$stage/tensorfs" | gzip -9n >"$stage/tensorfs.1.gz"
scripts/package/notices.sh | tee dist/NOTICES >"$stage/NOTICES"

for arch in amd64 arm64; do
  GOOS=linux GOARCH=$arch compile "$stage/tensorfs"
  install "$stage/tensorfs" "dist/tensorfs-linux-$arch"
  for format in deb rpm; do
    (cd "$stage" && ARCH=$arch "$nfpm" package -f "$root/scripts/package/nfpm.yaml" -p "$format" -t "$root/dist")
  done
  for system in linux darwin; do
    GOOS=$system GOARCH=$arch "$python" -m pip wheel --quiet --no-deps --wheel-dir dist .
  done
done
