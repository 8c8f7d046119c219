#!/usr/bin/env bash
# usage: scripts/package/unprivileged.sh COMMAND...
#
# Runs a command that cannot mount, as in a container: root loses its capabilities, and fusermount3 gains none.

set -euo pipefail

limits=(--no-new-privs)
((EUID != 0)) || limits+=(--bounding-set=-all --inh-caps=-all)
exec setpriv "${limits[@]}" "$@"
