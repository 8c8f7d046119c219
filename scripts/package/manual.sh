#!/usr/bin/env bash
# usage: scripts/package/manual.sh TENSORFS
#
# Prints the man page, made of the help of every command.

set -euo pipefail
program=$1

# describe [COMMAND...]: prints a command's help as it is laid out, then that of its subcommands.
describe() {
  local help name
  help=$("$program" "$@" --help)
  (($# == 0)) || echo ".SS tensorfs $*"
  echo .nf
  sed -e 's/\\/\\e/g; s/-/\\-/g' -e "s/'/\\\\(aq/g" -e 's/`/\\(ga/g; s/~/\\(ti/g; s/^/\\\&/' <<<"$help"
  echo .fi
  (($# > 0)) || echo .SH COMMANDS
  awk '/^$/ { listing = 0 } listing && $1 != "help" { print $1 } /^Available Commands:/ { listing = 1 }' <<<"$help" |
    while read -r name; do describe "$@" "$name"; done
}

cat <<END
.TH TENSORFS 1 "" "$("$program" --version)"
.SH NAME
tensorfs \- mount a model file as a directory of raw tensors
.SH DESCRIPTION
END
describe
cat <<'END'
.SH SEE ALSO
.BR fstab (5),
.BR mount.fuse3 (8)
END
