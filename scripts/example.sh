#!/usr/bin/env bash
# usage: scripts/example.sh [DIR]
#
# Builds bin/tensorfs, mounts a small example model on DIR or a scratch folder, and shows how to read it.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

[[ $# -le 1 && ${1-} != -* ]] || die "usage: scripts/example.sh [DIR]"
model=$root/testdata/zt1/example.zt
dir=$(realpath -m "${1:-${TMPDIR:-/tmp}/tensorfs-example-$EUID}")

show() {
  printf '\n$%s\n' "$(printf ' %q' "$@")"
  "$@"
}

build
# Replace what an earlier run left, but never somebody else's mount.
if findmnt --mountpoint "$dir" --source "$model" >/dev/null; then
  "$tensorfs" unmount "$dir"
fi
show "$tensorfs" mount "$model" "$dir"
show ls -lh "$dir"

sidecar=$(grep -l '^ *"dtype": "float32"' "$dir"/[!_]*.json | sed -n 1p)
show cat "$sidecar"
show od -A d -t f4 -N 32 "${sidecar%.json}.bin"

# Quoted for Python.
stem=${sidecar%.json}
stem=${stem//\\/\\\\}
stem=${stem//\"/\\\"}
cat <<END

Read it in Python (pip install numpy ml_dtypes):

  import json, ml_dtypes, numpy as np  # ml_dtypes adds bfloat16 and float8 to numpy
  path = "$stem"
  meta = json.load(open(path + ".json"))
  x = np.fromfile(path + ".bin", meta["dtype"], count=meta["numel"]).reshape(meta["shape"])
  print(x.astype("float32").std())  # statistics in bfloat16 would be far off

When you are done:

  $(printf '%q unmount %q' "$tensorfs" "$dir")
END
