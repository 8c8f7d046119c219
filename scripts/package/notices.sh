#!/usr/bin/env bash
# Prints the licences of all that is linked into the program. Run it in the root of the source.
# Wheels are also built on macOS, so it uses none of GNU's extensions.

set -euo pipefail

sed -n -e '3,/^$/{' -e 's|^// \{0,1\}||p' -e '}' internal/array/numeric/ggml/codebooks.go |
  sed '1s/^These tables/The ggml codebooks/'
{
  echo "Go $(go env GOROOT)"
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/tensorfs | sort -u
} | while read -r module dir; do
  printf '\n==== %s ====\n\n' "$module"
  find "$dir/" -maxdepth 1 -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) \
    ! -name '*.go' -exec cat {} +
done
