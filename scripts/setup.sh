# What the scripts share. Source it; it changes to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

libraries=(libeigen3-dev nlohmann-json3-dev libcli11-dev libutf8proc-dev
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

folder=build

# Configures $folder with any given CMake options.
configure() {
  install_missing ninja-build "${libraries[@]}"
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B "$folder" --log-level=WARNING "$@" >&2
}

# Switches to a build with Clang in build/address, which has UBSan and the fuzzers too, or in
# build/thread.
configure_sanitized() {
  local options=(-DFERRY_SANITIZE=thread)
  [[ $1 == thread ]] || options=(-DFERRY_SANITIZE=address,undefined -DFERRY_FUZZ=ON)
  folder=build/$1
  install_missing clang-22 libclang-rt-22-dev llvm-22
  configure -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_BUILD_TYPE=Sanitized -DFERRY_CUDA=OFF \
    "${options[@]}"
}

# Builds the named targets, or everything.
build() {
  cmake --build "$folder" --parallel "$(nproc)" ${1+--target "$@"} >&2
}
