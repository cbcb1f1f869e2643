#!/usr/bin/env bash
# Gathers all that scripts/test-gpu needs in one folder, which has the layout of the checkout.
#
# Usage: make_bundle.sh PRODUCT_BUILD_TREE TEST_BUILD_TREE FOLDER

# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

bundle=$3
binaries=$bundle/binaries
[[ ! -e $bundle || -d $binaries ]] || die "$bundle exists and is no bundle"
rm -rf "$bundle"
mkdir -p "$binaries/runtimes"
cmake --install "$1" --prefix "$binaries" >/dev/null
cp "$2/tests/bin/samples_checker" "$binaries/"
# So that both versions are tested, whichever the machine's toolkit is.
cp "$cache/cudart-12/nvidia/cuda_runtime/lib/libcudart.so.12" \
  "$cache/cuda/nvidia/cu13/lib/libcudart.so.13" "$binaries/runtimes/"
echo "$("$binaries/bin/vramtrace" --version) $(git describe --always --dirty 2>/dev/null)" >"$binaries/version"
cp -r --parents scripts/test-gpu samples benchmarks tests/gpu tests/samples/witness "$bundle/"
rm -rf "$bundle/tests/gpu/stored"

size=$(du -sm --apparent-size "$bundle" | cut -f1)
((size < 40)) || die "the bundle takes $size MiB, and must stay under 40"
