#!/usr/bin/env bash
# usage: scripts/venv.sh NAME
#
# Prints the folder of a Python environment that holds scripts/requirements/NAME.txt, after
# building it if it is missing or out of date. `test` lives in .venv, the others in .tools.

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

pins=$root/scripts/requirements
[[ $# == 1 && -f $pins/$1.txt ]] || die "give the name of one file in $pins, without .txt"
venv=$root/.tools/$1
[[ $1 != test ]] || venv=$root/.venv

require python3 command -v python3
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "python3 must be 3.11 or later"

# Every list includes test.txt, and no other.
wanted=$(echo "$venv" && python3 -VV && sed '/^[#-]/d' "$pins/test.txt" "$pins/$1.txt" | sort -u)

mkdir -p "$root/.tools"
exec 9>"$root/.tools/$1.lock"
flock 9
if [[ ! -x $venv/bin/python || ! -f $venv/installed || $(<"$venv/installed") != "$wanted" ]]; then
  echo "Setting up $venv" >&2
  require python3-venv python3 -c 'import ensurepip, venv'
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --requirement "$pins/$1.txt" >&2
  echo "$wanted" >"$venv/installed"
fi
echo "$venv"
