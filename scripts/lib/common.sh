# shellcheck shell=bash
# Shared by the build and test scripts. Source it; do not run it.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Downloaded compilers and test oracles, shared by all checkouts.
tools=${DIEMUX_TOOLS:-${XDG_CACHE_HOME:-${HOME:-~}/.cache}/diemux-tools}
export DIEMUX_TOOLS=$tools
export DIEMUX_BUILD=${DIEMUX_BUILD:-$repo/build}

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "run this as root, then try again: $*"
  fi
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  command -v dpkg-query >/dev/null || fail "set-up needs Debian or Ubuntu. Elsewhere, install: $*"
  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Prints the entries of a list file, without its comments.
list_entries() { sed -e 's/ *#.*//' -e '/^$/d' "$1"; }

need_listed_packages() {
  local packages
  mapfile -t packages < <(list_entries "$1")
  need_packages "${packages[@]}"
}

# Runs a command unless it has already succeeded for the present content of a file.
once_per_version() {
  local file=$1 stamp
  shift
  stamp=$tools/stamps/$(basename "$file")
  cmp -s "$file" "$stamp" && return 0
  "$@"
  mkdir -p "$tools/stamps"
  cp "$file" "$stamp"
}

# A private Python, since the system's may not be changed with pip.
need_pip() {
  [ -x "$tools/pip/bin/pip" ] || /usr/bin/python3 -m venv "$tools/pip"
}
