# What the scripts share. Source it; it changes to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

libraries=(libeigen3-dev nlohmann-json3-dev libcli11-dev libfmt-dev libutf8proc-dev
  libsentencepiece-dev doctest-dev)

# Installs those of the named Debian or Ubuntu packages that are missing.
install_missing() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so these must be installed already: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Configures build/ with any given CMake options.
configure() {
  install_missing g++ cmake ninja-build "${libraries[@]}"
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B build --log-level=WARNING "$@" >&2
}

# Builds the named targets, or everything.
build() {
  cmake --build build --parallel "$(nproc)" ${1+--target "$@"} >&2
}
