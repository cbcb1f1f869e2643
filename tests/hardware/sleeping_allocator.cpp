// A pluggable allocator whose memory the job gives back and takes again from outside PyTorch, as
// in vLLM's sleep mode.
#include <cuda.h>

#include <cstdlib>
#include <vector>

namespace {

struct Range {
  CUdeviceptr address = 0;
  size_t bytes = 0;
  CUmemGenericAllocationHandle handle = 0;
};
std::vector<Range> ranges;

void fill(Range& range) {
  const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access = {on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (cuMemCreate(&range.handle, range.bytes, &on_device, 0) != CUDA_SUCCESS) std::abort();
  cuMemMap(range.address, range.bytes, 0, range.handle, 0);
  cuMemSetAccess(range.address, range.bytes, &access, 1);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

CUdeviceptr take(size_t bytes, int /*device*/, CUstream /*stream*/) {
  Range& range = ranges.emplace_back(Range{.bytes = bytes});
  cuMemAddressReserve(&range.address, bytes, 0, 0, 0);
  fill(range);
  return range.address;
}

void give_back(void* /*address*/, size_t /*bytes*/, int /*device*/, CUstream /*stream*/) {}

void go_to_sleep() {
  for (const Range& range : ranges) {
    cuMemUnmap(range.address, range.bytes);
    cuMemRelease(range.handle);
  }
}

void wake_up() {
  for (Range& range : ranges) fill(range);
}
}
#pragma GCC visibility pop
