// The stand-in cuBLAS: handles and their settings. Every routine is one kernel; see exports.txt.

#include "simulator/common/library.h"
#include "simulator/cublas/status.h"

namespace vramtrace::simulator {
namespace {

constexpr size_t kHandleBytes = 8 * kMiB;

struct Handle : LibraryHandle {
  int math_mode = 0;
  int pointer_mode = 0;
};

template <class T>
BlasStatus set(Handle* handle, T Handle::* setting, T value) {
  if (!handle) return kNotInitialised;
  handle->*setting = value;
  return kSuccess;
}

template <class T>
BlasStatus get(const Handle* handle, T Handle::* setting, T* out) {
  if (!handle) return kNotInitialised;
  put(out, handle->*setting);
  return out ? kSuccess : kInvalidValue;
}

}  // namespace

int launch_on_handle(void* handle) {
  if (!handle) return kNotInitialised;
  return launch_status(launch_library_kernel(static_cast<Handle*>(handle)->stream));
}

extern "C" {

int cublasCreate_v2(void** out) {
  if (!out) return kInvalidValue;
  Handle handle;
  if (CUresult error = handle.open(kHandleBytes)) {
    return error == CUDA_ERROR_OUT_OF_MEMORY ? kAllocationFailed : kNotInitialised;
  }
  *out = new Handle(handle);
  return kSuccess;
}

int cublasDestroy_v2(void* handle) {
  if (!handle) return kNotInitialised;
  static_cast<Handle*>(handle)->close();
  delete static_cast<Handle*>(handle);
  return kSuccess;
}

int cublasSetStream_v2(void* handle, CUstream stream) {
  return set<CUstream>(static_cast<Handle*>(handle), &Handle::stream, stream);
}
int cublasGetStream_v2(void* handle, CUstream* out) {
  return get<CUstream>(static_cast<Handle*>(handle), &Handle::stream, out);
}
int cublasSetMathMode(void* handle, int mode) {
  return set(static_cast<Handle*>(handle), &Handle::math_mode, mode);
}
int cublasGetMathMode(void* handle, int* out) {
  return get(static_cast<Handle*>(handle), &Handle::math_mode, out);
}
int cublasSetPointerMode_v2(void* handle, int mode) {
  return set(static_cast<Handle*>(handle), &Handle::pointer_mode, mode);
}
int cublasGetPointerMode_v2(void* handle, int* out) {
  return get(static_cast<Handle*>(handle), &Handle::pointer_mode, out);
}

int cublasGetVersion_v2(void*, int* version) {
  put(version, kBlasVersion.number(10000));
  return kSuccess;
}
int cublasGetProperty(unsigned part, int* value) {
  return kBlasVersion.property(part, value) ? kSuccess : kInvalidValue;
}

// These routines also tell the host that their arguments were valid.
using Word = intptr_t;
#define BATCHED(type)                                                                          \
  int cublas##type##geqrfBatched(void* handle, Word, Word, Word, Word, Word, int* info) {      \
    return put(info, 0), launch_on_handle(handle);                                             \
  }                                                                                            \
  int cublas##type##getrsBatched(void* handle, Word, Word, Word, Word, Word, Word, Word, Word, \
                                 int* info) {                                                  \
    return put(info, 0), launch_on_handle(handle);                                             \
  }                                                                                            \
  int cublas##type##gelsBatched(void* handle, Word, Word, Word, Word, Word, Word, Word, Word,  \
                                int* info) {                                                   \
    return put(info, 0), launch_on_handle(handle);                                             \
  }
BATCHED(S)
BATCHED(D)
BATCHED(C)
BATCHED(Z)

const char* cublasGetStatusName(int status) {
  switch (status) {
    case kSuccess:
      return "CUBLAS_STATUS_SUCCESS";
    case kNotInitialised:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case kAllocationFailed:
      return "CUBLAS_STATUS_ALLOC_FAILED";
    case kInvalidValue:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case kExecutionFailed:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
    default:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
  }
}
const char* cublasGetStatusString(int status) { return cublasGetStatusName(status); }

}  // extern "C"
}  // namespace vramtrace::simulator
