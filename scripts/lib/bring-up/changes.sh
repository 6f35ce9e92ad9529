# shellcheck shell=bash
# Every change to the host goes through these functions, which is what makes a dry run dry.

# shellcheck source=../common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# Tests put a folder in the place of /.
root=${DIEMUX_ROOT:-}
# shellcheck disable=SC2034 # The steps use it.
state=$root/var/lib/diemux
dry_run=false
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

change() {
  if $dry_run; then echo "dry run: $*"; else "$@"; fi
}

# Gives a file the content of stdin.
put_file() {
  cat >"$work/content"
  cmp -s "$work/content" "$1" && return
  if $dry_run; then
    echo "dry run: write $1"
    grep -I '' "$work/content" | sed 's/^/    /' || true
  else
    install -D -m "${2:-644}" "$work/content" "$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
  fi
}

remove_file() {
  [ -e "$1" ] || return 0
  change rm -r "$1"
}

install_packages() {
  change env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
}

# True if a K80 lacks one of its BARs, or would without the module.
board_needs_layout() {
  local device
  [ -e "$root/sys/module/bar_swap" ] && return
  for device in "$root"/sys/bus/pci/devices/*; do
    grep -sqx 0x10de "$device/vendor" && grep -sqx 0x102d "$device/device" &&
      sed -n '1p;2p;4p' "$device/resource" | grep -q '^0x0*\b' && return
  done
  return 1
}
