// cublasStatus_t, which cuBLAS and cuBLASLt share.
#pragma once

#include <cuda.h>

#include "simulator/common/version.h"

namespace vramtrace::simulator {

enum BlasStatus {
  kSuccess = 0,
  kNotInitialised = 1,
  kAllocationFailed = 3,
  kInvalidValue = 7,
  kExecutionFailed = 13,
  kNotSupported = 15,
};

constexpr LibraryVersion kBlasVersion = {CUBLAS_MAJOR, 9};

inline BlasStatus launch_status(CUresult result) { return result ? kExecutionFailed : kSuccess; }

}  // namespace vramtrace::simulator
