// The stand-in cuFFT: plans, their work areas, and one kernel for each transform.

#include <array>
#include <map>
#include <mutex>

#include "simulator/common/library.h"
#include "simulator/common/version.h"

namespace vramtrace::simulator {
namespace {

// cufftResult
enum FftStatus {
  kSuccess = 0,
  kInvalidPlan = 1,
  kAllocationFailed = 2,
  kInvalidValue = 4,
  kInternalError = 5,
  kExecutionFailed = 6,
  kInvalidSize = 8,
};

constexpr LibraryVersion kVersion = {LIBRARY_MAJOR, 9};

struct Plan : LibraryHandle {
  bool allocates = true;  // Its own work area, which is then the handle's memory.
  size_t work_bytes = 0;  // 0 until the plan is made.

  void free_work_area() {
    if (memory) close();
    memory = 0;
  }
};

struct Plans {
  std::mutex mutex;
  std::map<int, Plan> all;
  int last = 0;
};

template <class Body>
int with_plan(int handle, Body body) {
  Plans& plans = immortal<Plans>();
  const std::lock_guard lock(plans.mutex);
  const auto found = plans.all.find(handle);
  if (found == plans.all.end()) return kInvalidPlan;
  return body(found->second);
}

// The bytes of a complex number in the precision of a cufftType, and of a cudaDataType.
int complex_bytes_of_transform(int type) { return type & 0x40 ? 16 : 8; }
int complex_bytes_of_data(int type) { return type == 1 || type == 5 ? 16 : 8; }

bool has_large_prime_factor(long long length) {
  for (int factor = 2; factor <= 127; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length > 1;
}

// Invented: one complex copy of the batch, or eight for a length that needs Bluestein's algorithm.
template <class Length>
int estimate(int rank, const Length* lengths, long long batch, int complex_bytes, size_t* bytes) {
  if (!lengths || !bytes) return kInvalidValue;
  if (rank < 1 || rank > 3 || batch < 1) return kInvalidSize;
  double total = static_cast<double>(batch) * complex_bytes;
  int copies = 1;
  for (int axis = 0; axis < rank; ++axis) {
    if (lengths[axis] < 1) return kInvalidSize;
    total *= lengths[axis];
    if (has_large_prime_factor(lengths[axis])) copies = 8;
  }
  if (total > 0x1p48) return kInvalidSize;
  *bytes = static_cast<size_t>(total) * copies;
  return kSuccess;
}

template <class Length>
int make(int handle, int rank, const Length* lengths, long long batch, int complex_bytes,
         size_t* work_bytes) {
  return with_plan(handle, [&](Plan& plan) -> int {
    size_t bytes = 0;
    if (plan.work_bytes > 0) return kInvalidPlan;
    if (int error = estimate(rank, lengths, batch, complex_bytes, &bytes)) return error;
    if (CUresult error = plan.allocates ? plan.open(bytes) : bind_context()) {
      return error == CUDA_ERROR_OUT_OF_MEMORY ? kAllocationFailed : kInternalError;
    }
    put(work_bytes, plan.work_bytes = bytes);
    return kSuccess;
  });
}

}  // namespace

// A plan is a number, where the other libraries' handles are pointers.
int launch_on_handle(void* handle) {
  return with_plan(static_cast<int>(reinterpret_cast<intptr_t>(handle)), [](const Plan& plan) {
    if (plan.work_bytes == 0) return kInvalidPlan;
    return launch_library_kernel(plan.stream) ? kExecutionFailed : kSuccess;
  });
}

extern "C" {

int cufftGetProperty(unsigned part, int* value) {
  return kVersion.property(part, value) ? kSuccess : kInvalidValue;
}
int cufftGetVersion(int* version) {
  put(version, kVersion.number(1000));
  return version ? kSuccess : kInvalidValue;
}

int cufftCreate(int* out) {
  if (!out) return kInvalidValue;
  Plans& plans = immortal<Plans>();
  const std::lock_guard lock(plans.mutex);
  plans.all[*out = ++plans.last];
  return kSuccess;
}

int cufftDestroy(int handle) {
  return with_plan(handle, [&](Plan& plan) {
    plan.free_work_area();
    immortal<Plans>().all.erase(handle);
    return kSuccess;
  });
}

int cufftSetStream(int handle, CUstream stream) {
  return with_plan(handle, [&](Plan& plan) { return plan.stream = stream, kSuccess; });
}
int cufftSetAutoAllocation(int handle, int allocates) {
  return with_plan(handle, [&](Plan& plan) { return plan.allocates = allocates, kSuccess; });
}
int cufftSetWorkArea(int handle, void*) {
  return with_plan(handle, [](Plan& plan) { return plan.free_work_area(), kSuccess; });
}
int cufftGetSize(int handle, size_t* bytes) {
  if (!bytes) return kInvalidValue;
  return with_plan(handle, [&](const Plan& plan) { return *bytes = plan.work_bytes, kSuccess; });
}

// Each way to give a transform's shape has four functions.
#define UNWRAP(...) __VA_ARGS__
#define SHAPE(name, shape, rank, lengths, batch)                                             \
  int cufftEstimate##name(UNWRAP shape, size_t* bytes) {                                     \
    return estimate(rank, UNWRAP lengths, batch, complex_bytes_of_transform(type), bytes);   \
  }                                                                                          \
  int cufftGetSize##name(int, UNWRAP shape, size_t* bytes) {                                 \
    return estimate(rank, UNWRAP lengths, batch, complex_bytes_of_transform(type), bytes);   \
  }                                                                                          \
  int cufftMakePlan##name(int plan, UNWRAP shape, size_t* bytes) {                           \
    return make(plan, rank, UNWRAP lengths, batch, complex_bytes_of_transform(type), bytes); \
  }                                                                                          \
  int cufftPlan##name(int* plan, UNWRAP shape) {                                             \
    if (int error = cufftCreate(plan)) return error;                                         \
    const int error =                                                                        \
        make(*plan, rank, UNWRAP lengths, batch, complex_bytes_of_transform(type), nullptr); \
    if (error) cufftDestroy(*plan);                                                          \
    return error;                                                                            \
  }
SHAPE(1d, (int x, int type, int batch), 1, (&x), batch)
SHAPE(2d, (int x, int y, int type), 2, (std::array{x, y}.data()), 1)
SHAPE(3d, (int x, int y, int z, int type), 3, (std::array{x, y, z}.data()), 1)
SHAPE(Many, (int rank, int* lengths, int*, int, int, int*, int, int, int type, int batch), rank,
      (lengths), batch)

using Long = long long;
int cufftGetSizeMany64(int, int rank, Long* lengths, Long*, Long, Long, Long*, Long, Long, int type,
                       Long batch, size_t* bytes) {
  return estimate(rank, lengths, batch, complex_bytes_of_transform(type), bytes);
}
int cufftMakePlanMany64(int plan, int rank, Long* lengths, Long*, Long, Long, Long*, Long, Long,
                        int type, Long batch, size_t* bytes) {
  return make(plan, rank, lengths, batch, complex_bytes_of_transform(type), bytes);
}
int cufftXtGetSizeMany(int, int rank, Long* lengths, Long*, Long, Long, int, Long*, Long, Long, int,
                       Long batch, size_t* bytes, int type) {
  return estimate(rank, lengths, batch, complex_bytes_of_data(type), bytes);
}
int cufftXtMakePlanMany(int plan, int rank, Long* lengths, Long*, Long, Long, int, Long*, Long,
                        Long, int, Long batch, size_t* bytes, int type) {
  return make(plan, rank, lengths, batch, complex_bytes_of_data(type), bytes);
}

}  // extern "C"
}  // namespace vramtrace::simulator
