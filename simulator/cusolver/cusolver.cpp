// The stand-in cuSOLVER, for dense matrices: handles, and the sizes of workspaces. Every routine is
// one kernel; see exports.txt.

#include <algorithm>
#include <climits>

#include "simulator/common/library.h"
#include "simulator/common/version.h"

namespace vramtrace::simulator {
namespace {

// cusolverStatus_t
enum SolverStatus {
  kSuccess = 0,
  kNotInitialised = 1,
  kAllocationFailed = 2,
  kInvalidValue = 3,
  kExecutionFailed = 6,
};

constexpr LibraryVersion kVersion = {LIBRARY_MAJOR, 9};
constexpr size_t kHandleBytes = 8 * kMiB;

// Invented: a workspace is this many copies of the routine's matrices.
constexpr int kFactorisation = 1;
constexpr int kSpectrum = 4;  // Eigenvalues and singular values.

double workspace_elements(int copies, int64_t rows, int64_t columns, int64_t batch) {
  return std::max(1.0, static_cast<double>(copies) * rows * columns * batch);
}

// The routines that have a letter for their type count elements, in an int.
int give_elements(int* count, int copies, int rows, int columns, int batch = 1) {
  if (!count || std::min({rows, columns, batch}) < 0) return kInvalidValue;
  *count =
      static_cast<int>(std::min<double>(workspace_elements(copies, rows, columns, batch), INT_MAX));
  return kSuccess;
}

// The others take a cudaDataType, and count bytes on the device and on the host.
int give_bytes(size_t* device, size_t* host, int type, int copies, int64_t rows, int64_t columns,
               int64_t batch = 1) {
  const int element_bytes = type == 0 ? 4 : type == 5 ? 16 : 8;
  const double bytes = workspace_elements(copies, rows, columns, batch) * element_bytes;
  if (!device || std::min({rows, columns, batch}) < 0 || bytes > 0x1p60) return kInvalidValue;
  *device = static_cast<size_t>(bytes);
  put(host, 0);
  return kSuccess;
}

int create_options(void** out) {
  static char options;
  put(out, &options);
  return out ? kSuccess : kInvalidValue;
}

}  // namespace

int launch_on_handle(void* handle) {
  if (!handle) return kNotInitialised;
  return launch_library_kernel(static_cast<LibraryHandle*>(handle)->stream) ? kExecutionFailed
                                                                            : kSuccess;
}

extern "C" {

int cusolverGetProperty(unsigned part, int* value) {
  return kVersion.property(part, value) ? kSuccess : kInvalidValue;
}
int cusolverGetVersion(int* version) {
  put(version, kVersion.number(1000));
  return version ? kSuccess : kInvalidValue;
}

int cusolverDnCreate(LibraryHandle** out) {
  if (!out) return kInvalidValue;
  LibraryHandle handle;
  if (CUresult error = handle.open(kHandleBytes)) {
    return error == CUDA_ERROR_OUT_OF_MEMORY ? kAllocationFailed : kNotInitialised;
  }
  *out = new LibraryHandle(handle);
  return kSuccess;
}
int cusolverDnDestroy(LibraryHandle* handle) {
  if (!handle) return kNotInitialised;
  handle->close();
  delete handle;
  return kSuccess;
}
int cusolverDnSetStream(LibraryHandle* handle, CUstream stream) {
  if (!handle) return kNotInitialised;
  handle->stream = stream;
  return kSuccess;
}
int cusolverDnGetStream(LibraryHandle* handle, CUstream* stream) {
  if (!handle) return kNotInitialised;
  put(stream, handle->stream);
  return stream ? kSuccess : kInvalidValue;
}

int cusolverDnCreateParams(void** out) { return create_options(out); }
int cusolverDnCreateSyevjInfo(void** out) { return create_options(out); }
int cusolverDnCreateGesvdjInfo(void** out) { return create_options(out); }

// A row has the routine's name for real and for complex numbers, its parameters after the handle,
// and the copies, rows, columns and batch of its workspace. A `Word` is an argument that is unused.
using Word = intptr_t;
#define UNWRAP(...) __VA_ARGS__
#define TYPED_QUERY(name, parameters, ...)                     \
  int cusolverDn##name##_bufferSize(Word, UNWRAP parameters) { \
    return give_elements(count, __VA_ARGS__);                  \
  }
#define TYPED(real, complex, ...)      \
  TYPED_QUERY(S##real, __VA_ARGS__)    \
  TYPED_QUERY(D##real, __VA_ARGS__)    \
  TYPED_QUERY(C##complex, __VA_ARGS__) \
  TYPED_QUERY(Z##complex, __VA_ARGS__)

TYPED(potrf, potrf, (Word, int n, Word, Word, int* count), kFactorisation, n, n)
TYPED(potri, potri, (Word, int n, Word, Word, int* count), kFactorisation, n, n)
TYPED(sytrf, sytrf, (int n, Word, Word, int* count), kFactorisation, n, n)
TYPED(getrf, getrf, (int m, int n, Word, Word, int* count), kFactorisation, m, n)
TYPED(geqrf, geqrf, (int m, int n, Word, Word, int* count), kFactorisation, m, n)
TYPED(orgqr, ungqr, (int m, int n, Word, Word, Word, Word, int* count), kFactorisation, m, n)
TYPED(ormqr, unmqr, (Word, Word, int m, int n, Word, Word, Word, Word, Word, Word, int* count),
      kFactorisation, m, n)
TYPED(sytrd, hetrd, (Word, int n, Word, Word, Word, Word, Word, int* count), kFactorisation, n, n)
TYPED(syevd, heevd, (Word, Word, int n, Word, Word, Word, int* count), kSpectrum, n, n)
TYPED(syevj, heevj, (Word, Word, int n, Word, Word, Word, int* count), kSpectrum, n, n)
TYPED(syevjBatched, heevjBatched,
      (Word, Word, int n, Word, Word, Word, int* count, Word, int batch), kSpectrum, n, n, batch)
TYPED(gesvd, gesvd, (int m, int n, int* count), kSpectrum, m, n)
TYPED(gesvdj, gesvdj,
      (Word, Word, int m, int n, Word, Word, Word, Word, Word, Word, Word, int* count), kSpectrum,
      m, n)
TYPED(gesvdjBatched, gesvdjBatched,
      (Word, int m, int n, Word, Word, Word, Word, Word, Word, Word, int* count, Word, int batch),
      kSpectrum, m, n, batch)
TYPED(gesvdaStridedBatched, gesvdaStridedBatched,
      (Word, Word, int m, int n, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
       int* count, int batch),
      kSpectrum, m, n, batch)

// The same for the routines that take their type as an argument.
#define GENERIC(name, parameters, ...)                          \
  int cusolverDnX##name##_bufferSize(Word, UNWRAP parameters) { \
    return give_bytes(device, host, type, __VA_ARGS__);         \
  }
#define SIZES size_t *device, size_t *host

GENERIC(potrf, (Word, Word, int64_t n, int type, Word, Word, Word, SIZES), kFactorisation, n, n)
GENERIC(trtri, (Word, Word, int64_t n, int type, Word, Word, SIZES), kFactorisation, n, n)
GENERIC(sytrs, (Word, int64_t n, int64_t k, int type, Word, Word, Word, Word, Word, Word, SIZES),
        kFactorisation, n, k)
GENERIC(getrf, (Word, int64_t m, int64_t n, int type, Word, Word, Word, SIZES), kFactorisation, m,
        n)
GENERIC(geqrf, (Word, int64_t m, int64_t n, int type, Word, Word, Word, Word, Word, SIZES),
        kFactorisation, m, n)
GENERIC(syevd, (Word, Word, Word, int64_t n, int type, Word, Word, Word, Word, Word, SIZES),
        kSpectrum, n, n)
GENERIC(syevBatched,
        (Word, Word, Word, int64_t n, int type, Word, Word, Word, Word, Word, SIZES, int64_t batch),
        kSpectrum, n, n, batch)
GENERIC(geev,
        (Word, Word, Word, int64_t n, int type, Word, Word, Word, Word, Word, Word, Word, Word,
         Word, Word, Word, SIZES),
        kSpectrum, n, n)
GENERIC(gesvd,
        (Word, Word, Word, int64_t m, int64_t n, int type, Word, Word, Word, Word, Word, Word, Word,
         Word, Word, Word, Word, SIZES),
        kSpectrum, m, n)
GENERIC(gesvdp,
        (Word, Word, Word, int64_t m, int64_t n, int type, Word, Word, Word, Word, Word, Word, Word,
         Word, Word, Word, Word, SIZES),
        kSpectrum, m, n)

}  // extern "C"
}  // namespace vramtrace::simulator
