#!/usr/bin/env bash
# usage: scripts/wheel-test.sh [--transformers] [WHEEL]
#
# Builds a wheel, unless one is given, and installs it outside the checkout. Then it reads a model with its adapter
# from there, without Go, PATH or the right to mount. With --transformers it also loads the model by from_pretrained,
# and compares its logits with PEFT's. That needs the large `frameworks` environment, but no model hub.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

options=()
if [[ ${1-} == --transformers ]]; then
  options=("$1")
  shift
fi
(($# <= 1)) || die "usage: scripts/wheel-test.sh [--transformers] [WHEEL]"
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
if ((${#options[@]})); then # lend the new environment torch, transformers and PEFT
  frameworks=$("$root/scripts/venv.sh" frameworks)
  packages=("$outside"/venv/lib/python*/site-packages)
  echo "$frameworks"/lib/python*/site-packages >"${packages[0]}/frameworks.pth"
fi
cp -r "$root/scripts/package/wheel_job.py" "$root/testdata/lora/bases/llama" "$root/testdata/lora/checkpoint" "$outside"
mv "$outside/checkpoint/expected.safetensors" "$outside"

cd "$outside" || exit
"$root/scripts/package/unprivileged.sh" env -i HOME="$outside" PATH=/nonexistent HF_HUB_OFFLINE=1 \
  venv/bin/python -I wheel_job.py llama checkpoint expected.safetensors "${options[@]}"
