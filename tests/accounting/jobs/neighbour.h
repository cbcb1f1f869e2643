// What jobs/neighbour.cpp writes to its standard output: its memory on GPU 0, for others to import.
#pragma once

#include <cuda.h>
#include <sys/types.h>

namespace vramtrace::test {

inline constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
inline constexpr size_t kOfferedBytes = 4 << 20;

struct Offer {
  CUipcMemHandle block;
  CUmemPoolPtrExportData pooled_block;
  pid_t pid;
  int pool_file;
  int physical_file;
};

}  // namespace vramtrace::test
