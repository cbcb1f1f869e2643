// Green contexts. Each is the primary context under another handle, with some of the GPU's
// multiprocessors. It holds a reference to the primary context, which owns all that is made in it.

#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

constexpr unsigned kSmallestPartition = 4;
constexpr unsigned kPartitionStep = 2;

using GreenContexts = Handles<CUcontext, CUgreenCtx>;

// Kernels take the same time on any share of the GPU, so a descriptor need not say which.
struct Partition {};
using Partitions = Handles<Partition, CUdevResourceDesc>;

CUdevResource multiprocessors(unsigned count) {
  CUdevResource resource = {.type = CU_DEV_RESOURCE_TYPE_SM};
  resource.sm = {count, kSmallestPartition, kPartitionStep};
  return resource;
}

Context& converted(CUgreenCtx handle) {
  return *GreenContexts::get(handle, CUDA_ERROR_INVALID_CONTEXT);
}

}  // namespace

extern "C" {

CUresult cuDeviceGetDevResource(CUdevice ordinal, CUdevResource* out, CUdevResourceType type) {
  return api([&] {
    require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    output(out) = multiprocessors(
        device_attribute(device(ordinal), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count,
                                     const CUdevResource* whole, CUdevResource* rest, unsigned,
                                     unsigned least) {
  return api([&] {
    require(count && whole);
    require(whole->type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    const unsigned total = whole->sm.smCount;
    require(least <= total);
    const unsigned each = round_up(std::max(least, kSmallestPartition), kPartitionStep);
    *count = groups ? std::min(*count, total / each) : total / each;
    if (groups) std::fill_n(groups, *count, multiprocessors(each));
    put(rest, multiprocessors(total - *count * each));
  });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* out, CUdevResource* resources,
                                   unsigned count) {
  return api([&] {
    require(out && resources && count > 0);
    for (unsigned at = 0; at < count; ++at) {
      require(resources[at].type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    }
    *out = Partitions::add({});
  });
}

CUresult cuGreenCtxCreate(CUgreenCtx* out, CUdevResourceDesc partition, CUdevice ordinal,
                          unsigned flags) {
  return api([&] {
    require(out && Partitions::find(partition) && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    retain(device(ordinal));
    Context& context = new_context(device(ordinal));
    *out = context.green = GreenContexts::add(&context);
    context.active = true;
  });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  CUdevice ordinal = 0;
  const CUresult error = api([&] {
    converted(handle).active = false;
    ordinal = converted(handle).device->ordinal;
    GreenContexts::remove(handle);
  });
  return error ? error : cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuCtxFromGreenCtx(CUcontext* out, CUgreenCtx handle) {
  return api([&] { output(out) = &converted(handle); });
}

CUresult cuGreenCtxStreamCreate(CUstream* out, CUgreenCtx handle, unsigned flags, int priority) {
  return api([&] {
    require(out && flags == CU_STREAM_NON_BLOCKING);
    *out = create_stream(&converted(handle), flags, priority);
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
