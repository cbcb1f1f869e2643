# The toolchain of scripts/check-aarch64. CMAKE_SYSROOT must name a folder of arm64 packages.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

# protoc and nvcc are this machine's. Libraries and headers are looked for in the sysroot first, and
# then outside it, where NVIDIA's headers are.
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
