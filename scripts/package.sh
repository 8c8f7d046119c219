#!/usr/bin/env bash
# usage: scripts/package.sh [VERSION]
#
# Builds a static binary, a .deb and an .rpm for amd64 and arm64 into dist/.
# VERSION defaults to the tag of this commit, or else to one made from its date.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$root" || exit
umask 022

nfpm=$(go_tool github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0)

version=${1:-$(git describe --tags --exact-match 2>/dev/null || git log -1 --format=0.0.0+git%ct.%h)}
export VERSION=${version#v}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist

compile() {
  go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$1" ./cmd/tensorfs
}

# The licences of all that is linked in.
notices() {
  sed -n '3,/^$/s|^// \?||p' internal/array/numeric/ggml/codebooks.go | sed '1s/^These tables/The ggml codebooks/'
  {
    echo "Go $(go env GOROOT)"
    go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/tensorfs | sort -u
  } | while read -r module dir; do
    printf '\n==== %s ====\n\n' "$module"
    find "$dir/" -maxdepth 1 -type f -iregex '.*/\(\(un\)?licen[cs]e\|copying\|notice\)[^/]*' -exec cat {} +
  done
}

compile "$stage/tensorfs"
for shell in bash zsh fish; do
  "$stage/tensorfs" completion "$shell" >"$stage/completion.$shell"
done
scripts/package/manual.sh "$stage/tensorfs" | gzip -9n >"$stage/tensorfs.1.gz"
notices | tee dist/NOTICES >"$stage/NOTICES"

for arch in amd64 arm64; do
  GOOS=linux GOARCH=$arch compile "$stage/tensorfs"
  install "$stage/tensorfs" "dist/tensorfs-linux-$arch"
  for format in deb rpm; do
    (cd "$stage" && ARCH=$arch "$nfpm" package -f "$root/scripts/package/nfpm.yaml" -p "$format" -t "$root/dist")
  done
done
