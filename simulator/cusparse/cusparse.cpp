// The stand-in cuSPARSE: only handles, which MAGMA makes for dense matrices too. The sizes of
// sparse results depend on values, so no routine is modelled.

#include "simulator/common/client.h"
#include "simulator/common/version.h"

namespace vramtrace::simulator {
namespace {

// cusparseStatus_t
enum SparseStatus { kSuccess = 0, kNotInitialised = 1, kInvalidValue = 3 };

constexpr LibraryVersion kVersion = {12, 9};

}  // namespace

extern "C" {

int cusparseGetProperty(unsigned part, int* value) {
  return kVersion.property(part, value) ? kSuccess : kInvalidValue;
}
int cusparseGetVersion(void*, int* version) {
  put(version, kVersion.number(1000));
  return version ? kSuccess : kInvalidValue;
}

int cusparseCreate(void** out) {
  static char handle;
  if (!out) return kInvalidValue;
  *out = &handle;
  return bind_context() ? kNotInitialised : kSuccess;
}

const char* cusparseGetErrorName(int status) {
  switch (status) {
    case kSuccess:
      return "CUSPARSE_STATUS_SUCCESS";
    case kNotInitialised:
      return "CUSPARSE_STATUS_NOT_INITIALIZED";
    case kInvalidValue:
      return "CUSPARSE_STATUS_INVALID_VALUE";
    default:
      return "CUSPARSE_STATUS_NOT_SUPPORTED";
  }
}
const char* cusparseGetErrorString(int status) { return cusparseGetErrorName(status); }

}  // extern "C"
}  // namespace vramtrace::simulator
