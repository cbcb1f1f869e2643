// The stand-in cuDNN: handles, descriptors, and one engine for everything, with no workspace.

#include "simulator/cudnn/cudnn.h"

#include "simulator/common/library.h"

namespace vramtrace::simulator {
namespace {

constexpr size_t kHandleBytes = 4 * kMiB;
// PyTorch refuses a cuDNN whose minor version is below the one that it was built with.
constexpr int kVersion[] = {9, 99, 0};

// From cudnnBackendAttributeName_t.
enum Attribute {
  kHeuristicResults = 202,
  kConfigurationEngine = 300,
  kEngineWorkspaceSize = 303,
  kEngineSharedMemory = 304,
  kPlanConfiguration = 401,
  kPlanWorkspaceSize = 402,
  kEngineIndex = 1301,
};

// cudnnConvolution{Fwd,BwdData,BwdFilter}AlgoPerf_t
struct Performance {
  int algorithm;
  int status;
  float time;
  size_t memory;
  int deterministic;
  int math_type;
  int reserved[3];
};

int one_algorithm(int* count, Performance* results) {
  put(count, 1);
  put(results, Performance{.time = 1, .deterministic = 1});
  return kSuccess;
}

int no_bytes(size_t* bytes) {
  put(bytes, 0);
  return bytes ? kSuccess : kBadParameter;
}

}  // namespace

int launch_on_handle(void* handle) {
  if (!handle) return kBadParameter;
  return launch_library_kernel(static_cast<LibraryHandle*>(handle)->stream) ? kExecutionFailed
                                                                            : kSuccess;
}

extern "C" {

size_t cudnnGetVersion() { return kVersion[0] * 10000 + kVersion[1] * 100 + kVersion[2]; }
size_t cudnnGetCudartVersion() { return CUDA_VERSION; }
int cudnnGetProperty(unsigned part, int* value) {
  if (part > 2 || !value) return kBadParameter;
  *value = kVersion[part];
  return kSuccess;
}

const char* cudnnGetErrorString(int status) {
  switch (status) {
    case kSuccess:
      return "CUDNN_STATUS_SUCCESS";
    case kNotInitialised:
      return "CUDNN_STATUS_NOT_INITIALIZED";
    case kBadParameter:
      return "CUDNN_STATUS_BAD_PARAM";
    case kAllocationFailed:
      return "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
    case kExecutionFailed:
      return "CUDNN_STATUS_EXECUTION_FAILED";
    default:
      return "CUDNN_STATUS_NOT_SUPPORTED";
  }
}
void cudnnGetLastErrorString(char* message, size_t size) {
  if (size > 0) put(message, '\0');
}

int cudnnCreate(LibraryHandle** out) {
  if (!out) return kBadParameter;
  LibraryHandle handle;
  if (CUresult error = handle.open(kHandleBytes)) {
    return error == CUDA_ERROR_OUT_OF_MEMORY ? kAllocationFailed : kNotInitialised;
  }
  *out = new LibraryHandle(handle);
  return kSuccess;
}
int cudnnDestroy(LibraryHandle* handle) {
  if (handle) handle->close();
  delete handle;
  return kSuccess;
}
int cudnnSetStream(LibraryHandle* handle, CUstream stream) {
  if (!handle) return kBadParameter;
  handle->stream = stream;
  return kSuccess;
}
int cudnnGetStream(LibraryHandle* handle, CUstream* stream) {
  if (!handle || !stream) return kBadParameter;
  *stream = handle->stream;
  return kSuccess;
}

int cudnnBackendCreateDescriptor(int, Descriptor** out) {
  if (!out) return kBadParameter;
  *out = new Descriptor;
  return kSuccess;
}
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) {
  delete descriptor;
  return kSuccess;
}

#define DESCRIPTOR(kind)                                       \
  int cudnnCreate##kind##Descriptor(Descriptor** out) {        \
    return cudnnBackendCreateDescriptor(0, out);               \
  }                                                            \
  int cudnnDestroy##kind##Descriptor(Descriptor* descriptor) { \
    return cudnnBackendDestroyDescriptor(descriptor);          \
  }
DESCRIPTOR(Activation)
DESCRIPTOR(CTCLoss)
DESCRIPTOR(Convolution)
DESCRIPTOR(Dropout)
DESCRIPTOR(Filter)
DESCRIPTOR(Pooling)
DESCRIPTOR(RNN)
DESCRIPTOR(RNNData)
DESCRIPTOR(SpatialTransformer)
DESCRIPTOR(Tensor)

// Any other attribute is an empty list: no knobs, no notes, no intermediate tensors.
int cudnnBackendGetAttribute(Descriptor*, int attribute, int, int64_t room, int64_t* count,
                             void* elements) {
  const bool is_number = attribute == kPlanWorkspaceSize || attribute == kEngineIndex ||
                         attribute == kEngineWorkspaceSize;
  if (attribute == kEngineSharedMemory && room > 0) put(static_cast<int32_t*>(elements), 0);
  if (is_number && room > 0) put(static_cast<int64_t*>(elements), 0);
  const bool is_descriptor = attribute == kHeuristicResults || attribute == kConfigurationEngine ||
                             attribute == kPlanConfiguration;
  put(count, is_number || is_descriptor || attribute == kEngineSharedMemory);
  return kSuccess;
}

// The last argument of each of these receives a size.
using Any = const void*;
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Any, int, int, Any, Any, Any, Any, Any,
                                                             size_t* bytes) {
  return no_bytes(bytes);
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Any, int, int, Any, Any, Any, Any, Any, Any,
                                                      Any, size_t* bytes) {
  return no_bytes(bytes);
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Any, int, int, Any, Any, size_t* bytes) {
  return no_bytes(bytes);
}
int cudnnGetCTCLossWorkspaceSize(Any, Any, Any, Any, Any, Any, int, Any, size_t* bytes) {
  return no_bytes(bytes);
}
int cudnnGetCTCLossWorkspaceSize_v8(Any, int, Any, Any, Any, size_t* bytes) {
  return no_bytes(bytes);
}

#define CONVOLUTION(pass)                                                                     \
  int cudnnGetConvolution##pass##WorkspaceSize(Any, Any, Any, Any, Any, int, size_t* bytes) { \
    return no_bytes(bytes);                                                                   \
  }                                                                                           \
  int cudnnGetConvolution##pass##Algorithm_v7(Any, Any, Any, Any, Any, int, int* count,       \
                                              Performance* results) {                         \
    return one_algorithm(count, results);                                                     \
  }                                                                                           \
  int cudnnFindConvolution##pass##AlgorithmEx(Any, Any, Any, Any, Any, Any, Any, Any, int,    \
                                              int* count, Performance* results) {             \
    return one_algorithm(count, results);                                                     \
  }
CONVOLUTION(Forward)
CONVOLUTION(BackwardData)
CONVOLUTION(BackwardFilter)

}  // extern "C"
}  // namespace vramtrace::simulator
