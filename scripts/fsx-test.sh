#!/usr/bin/env bash
# usage: scripts/fsx-test.sh [OPERATIONS]
#
# Has fsx read, write, map and truncate a tensor of a writable mount at random, after installing it with cargo.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

fsx=$root/.tools/fsx/bin/fsx
if [[ ! -x $fsx ]]; then
  require cargo command -v cargo
  cargo install --quiet --locked --root "$root/.tools/fsx" fsx@0.3.2
fi
require fuse3 command -v fusermount3
build

work=$(mktemp -d)
trap '"$tensorfs" unmount --lazy "$work/m"; rm -r "$work"' EXIT
"$tensorfs" mount "$root/testdata/safetensors/sharded" "$work/m" --overlay "$work/edits" --writable
tensors=("$work"/m/*.bin)
printf '%s\n' '[weights]' {close_open,invalidate,fsync,fdatasync,sendfile}' = 1' >"$work/fsx.toml"
for seed in 1 2 3; do
  "$fsx" -f "$work/fsx.toml" -N "${1:-10000}" -S "$seed" -P "$work" "${tensors[0]}"
done
