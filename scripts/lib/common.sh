# shellcheck shell=bash
# What every script shares. Sourcing it moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# The same rule as in cmake/Cuda.cmake.
cache=$(realpath -m "${VRAMTRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vramtrace}")
jobs=${VRAMTRACE_JOBS:-$(nproc)}

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# scripts/setup leaves this file when it takes the packages from conda-forge in place of apt.
conda_marker=build/uses-conda
uses_conda() { [[ -e $conda_marker ]]; }

# Puts conda-forge's tools first. An active environment or a cluster's module may have set variables
# that would add its own headers, libraries and RPATH to the build.
enter_conda() {
  [[ $PATH == "$cache/release/bin:"* ]] || PATH=$cache/release/bin:$cache/test-tools/bin:$PATH
  unset CFLAGS CXXFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH \
    CMAKE_ARGS CMAKE_PREFIX_PATH NVCC_PREPEND_FLAGS PYTHONHOME
  export VRAMTRACE_PACKAGES=conda
}

# The CMake variables of a build that is installed with its libraries, and needs only glibc.
# shellcheck disable=SC2034 # scripts/install and scripts/release use it.
self_contained=("CMAKE_TOOLCHAIN_FILE=$PWD/cmake/Conda.cmake" "VRAMTRACE_CACHE=$cache"
  "VRAMTRACE_BUNDLE_FROM=$cache/release/lib")
if have ccache; then self_contained+=(CMAKE_CXX_COMPILER_LAUNCHER=ccache); fi

# Prints the path of an installed nvcc that can build the samples, or fails.
toolkit_nvcc() {
  local nvcc releases='release 1[23]\.'
  # Older ones refuse conda-forge's GCC 13.
  if uses_conda; then releases='release (12\.[4-9]|13\.)'; fi
  for nvcc in "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    if [[ -x $nvcc && $("$nvcc" --version) =~ $releases ]]; then
      echo "$nvcc"
      return
    fi
  done
  return 1
}

tree=build

# CMake keeps the compiler that a tree began with, so a change of toolchain has to start it again.
forget_other_toolchain() {
  local had=false wanted=false
  if grep -qs '^CMAKE_TOOLCHAIN_FILE.*/cmake/Conda.cmake$' "$tree/CMakeCache.txt"; then had=true; fi
  if uses_conda; then wanted=true; fi
  [[ $had == "$wanted" ]] || rm -rf "$tree/CMakeCache.txt" "$tree/CMakeFiles"
}

# configure [CMAKE OPTION...]
# shellcheck disable=SC2120 # The options are optional.
configure() {
  local options=(-DVRAMTRACE_TESTS=ON "-DVRAMTRACE_CACHE=$cache"
    "-DVRAMTRACE_NVCC=$(toolkit_nvcc || echo "$cache/nvcc/nvidia/cu13/bin/nvcc")")
  forget_other_toolchain
  if uses_conda; then
    enter_conda
    [[ -f $tree/CMakeCache.txt ]] || options+=(--toolchain "$PWD/cmake/Conda.cmake")
  fi
  # CMake refuses to change the generator of a tree that was configured by hand.
  [[ -f $tree/CMakeCache.txt ]] || options+=(-G Ninja)
  if have ccache; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  cmake -S . -B "$tree" --log-level=WARNING "${options[@]}" "$@"
}

# build TARGET...
build() { cmake --build "$tree" --parallel "$jobs" --target "$@"; }

# run_tests [CTEST OPTION...]
run_tests() { ctest --test-dir "$tree" --parallel "$jobs" --output-on-failure --no-tests=error "$@"; }
