#!/usr/bin/env bash
# usage: scripts/wheel-test.sh [WHEEL]
#
# Builds a wheel, unless one is given, and installs it outside the checkout. Then it reads a model with its adapter
# from there, without Go, PATH or the right to mount. `scripts/real-models.sh python-wheel` adds transformers.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

(($# <= 1)) || die "usage: scripts/wheel-test.sh [WHEEL]"
require util-linux command -v setpriv
python=$("$root/scripts/venv.sh" test)/bin/python
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

if (($# == 0)); then
  "$python" -m pip wheel --quiet --no-deps --wheel-dir "$outside" "$root"
else
  cp "$1" "$outside"
fi
"$python" -m venv "$outside/venv"
"$outside/venv/bin/pip" install --quiet --constraint "$root/scripts/requirements/test.txt" "$outside"/*.whl safetensors
cp -r "$root/scripts/package/wheel_job.py" "$root/testdata/lora/bases/llama" "$root/testdata/lora/checkpoint" "$outside"
mv "$outside/checkpoint/expected.safetensors" "$outside"

cd "$outside" || exit
"$root/scripts/package/unprivileged.sh" env -i HOME="$outside" PATH=/nonexistent \
  venv/bin/python -I -W error wheel_job.py llama checkpoint expected.safetensors
