#!/usr/bin/env bash
# Tests the arm64 build under qemu-user: the kernels' tests and, if there is a ../shared, its weights' known answers.
# usage: [PYTHON=PROGRAM] scripts/arm64-test.sh [SHARED_FOLDER]

# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

shared=$(realpath -m "${1:-$root/../shared}")
cd "$root" || exit
require qemu-user command -v qemu-aarch64

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
GOARCH=arm64 go build -o "$scratch/tensorfs-arm64" ./cmd/tensorfs

# On arm64, Go fuses x*y + z unless the product is converted explicitly, and the result then rounds differently.
fused=$(go tool objdump -s '^tensorfs/internal/(array|transform)' "$scratch/tensorfs-arm64" |
  awk '$4 ~ /^FN?M(ADD|SUB)[SD]$/ { print $1 }' | sort -u)
[[ -z $fused ]] || die "these lines round differently on arm64, as they fuse a multiply and an add:"$'\n'"$fused"

GOARCH=arm64 go test -short -exec qemu-aarch64 ./internal/array/numeric/... ./internal/array/quantize
GOARCH=arm64 go test -short -exec qemu-aarch64 ./internal/array/values -run 'Tiles|Nibbles'

if [[ ! -d $shared ]]; then
  echo "Left out the known answers: there is no $shared"
  exit
fi

# A mount starts its server by running the program again, which qemu-user cannot do unless the system registers it
# with binfmt_misc. So this stand-in starts the server itself, and waits for the mount point, the last argument.
cat >"$scratch/tensorfs" <<'END'
#!/usr/bin/env bash
emulated=(qemu-aarch64 "$0-arm64")
[[ $1 == mount ]] || exec "${emulated[@]}" "$@"
"${emulated[@]}" "$@" --foreground </dev/null &>"$0.log" &
until mountpoint -q "${*: -1}"; do
  if ! kill -0 $! 2>/dev/null; then
    cat "$0.log" >&2
    exit 1
  fi
  sleep 0.05
done
END
chmod +x "$scratch/tensorfs"
require fuse3 command -v fusermount3
python=${PYTHON:-$(scripts/venv.sh dev)/bin/python}
"$python" "$shared/check_weights.py" "$scratch/tensorfs"
