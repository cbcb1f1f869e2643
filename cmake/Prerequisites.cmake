# Names every missing system package at once. Otherwise `pip install` would stop at the first, with
# the name of a CMake variable.

set(missing "")

# require(DEBIAN_PACKAGE find_COMMAND NAME [argument...])
function(require package command)
  cmake_language(CALL ${command} found NAMES ${ARGN} NO_CACHE)
  if(NOT found)
    set(missing "${missing} ${package}" PARENT_SCOPE)
  endif()
endfunction()

require(libcli11-dev find_path CLI/CLI.hpp)
require(libdw-dev find_path elfutils/libdw.h)
require(libfmt-dev find_path fmt/core.h)
require(libprotobuf-dev find_library protobuf-lite)
require(libprotozero-dev find_path protozero/pbf_writer.hpp)
require(libunwind-dev find_library libunwind.so.8)
require(libutf8proc-dev find_path utf8proc.h)
require(libzstd-dev find_library libzstd.a)
require(nlohmann-json3-dev find_path nlohmann/json.hpp)
require(protobuf-compiler find_program protoc)
require(zlib1g-dev find_path zlib.h)

if(missing)
  message(FATAL_ERROR "Building vramtrace needs system packages that are missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing}\n"
                      "Without root, run scripts/install, which takes them from conda-forge.")
endif()

# From version 12 on, fmt/core.h has fmt::format only on request.
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
endif()
