# The toolchain of a release, of scripts/install, and of a build with no root: conda-forge's compiler
# and libraries, from VRAMTRACE_CACHE. No header or library of this system may be seen.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES VRAMTRACE_CACHE)
set(conda ${VRAMTRACE_CACHE}/release)
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)

set(CMAKE_C_COMPILER ${conda}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${conda}/bin/${triple}-g++)
set(Python3_EXECUTABLE ${conda}/bin/python3)
set(CMAKE_PREFIX_PATH ${conda} ${VRAMTRACE_CACHE}/protozero ${VRAMTRACE_CACHE}/test-tools)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)

# elfutils brings in GNU libiconv, whose header would hide glibc's.
set(overrides ${CMAKE_BINARY_DIR}/conda)
file(COPY ${conda}/${triple}/sysroot/usr/include/iconv.h DESTINATION ${overrides})
set(CMAKE_CXX_FLAGS_INIT "-I\"${overrides}\"")
# GCC 13 reports a copy past the end of a vector of one element, on a branch that cannot be taken.
string(APPEND CMAKE_CXX_FLAGS_INIT " -Wno-array-bounds")

# conda's own specs would write its folder into every file's RPATH, and so into the user's job.
execute_process(COMMAND ${CMAKE_C_COMPILER} -dumpspecs OUTPUT_FILE ${overrides}/plain.specs
                COMMAND_ERROR_IS_FATAL ANY)
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-specs=\"${overrides}/plain.specs\"")
endforeach()

# Unless their libraries are bundled, programs load them from the cache. GoogleTest needs the
# libstdc++ that is there, which is newer than the compiler's.
if(NOT VRAMTRACE_BUNDLE_FROM)
  string(APPEND CMAKE_EXE_LINKER_FLAGS_INIT " -L${conda}/lib -Wl,--disable-new-dtags"
         " -Wl,-rpath,${conda}/lib:${VRAMTRACE_CACHE}/test-tools/lib")
endif()
