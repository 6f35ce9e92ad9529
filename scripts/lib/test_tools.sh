# shellcheck shell=bash
# Installs the oracles and linters, and puts them on PATH. Source it; do not run it.

# shellcheck source=common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

create_oracle_environment() {
  local specs
  mapfile -t specs < <(list_entries "$repo/scripts/deps/test-conda.txt")
  say "installing llama.cpp and PyTorch into $tools/oracles"
  need_pip
  "$tools/pip/bin/pip" install -q py-rattler==0.30.0
  rm -rf "$tools/oracles" "$tools/stamps/test-python.txt"
  "$tools/pip/bin/python" "$repo/scripts/lib/conda_env.py" "$tools/oracles" "${specs[@]}"
}

need_listed_packages "$repo/scripts/deps/build-packages.txt"
need_listed_packages "$repo/scripts/deps/test-packages.txt"
once_per_version "$repo/scripts/deps/test-conda.txt" create_oracle_environment
once_per_version "$repo/scripts/deps/test-python.txt" "$tools/oracles/bin/python" -m pip install \
  -q --root-user-action=ignore -r "$repo/scripts/deps/test-python.txt"
export PATH=$tools/oracles/bin:$PATH
