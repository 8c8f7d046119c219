#!/usr/bin/env bash
# Runs every fuzz target in turn, on one core, for TIME each (default 1m).
# Go keeps a failing input in the package's testdata/fuzz: commit it with the fix.
# Usage: scripts/fuzz.sh [TIME]
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
for file in $(git grep --untracked -l '^func Fuzz' -- '*_test.go'); do
  package=./$(dirname "$file")
  mapfile -t targets < <(grep -oP '^func \KFuzz\w*' "$file")
  for target in "${targets[@]}"; do
    echo "== $package $target"
    go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-1m}" -fuzzminimizetime 2s -parallel 1 "$package" || status=1
  done
done
exit "$status"
