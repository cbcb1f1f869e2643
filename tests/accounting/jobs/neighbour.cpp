// Exports memory by every route, and holds it until its standard output has no reader.
#include "tests/accounting/jobs/neighbour.h"

#include <poll.h>

#include "tests/accounting/jobs/truth.h"

int main() {
  using namespace vramtrace::test;
  const CUmemAllocationProp on_gpu = {
      CU_MEM_ALLOCATION_TYPE_PINNED, kDescriptor, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemPoolProps pool_properties = {on_gpu.type, kDescriptor, on_gpu.location};
  Offer offer = {.pid = getpid()};
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  MUST(cuInit(0));
  MUST(cuCtxCreate(&context, nullptr, 0, 0));
  MUST(cuMemAlloc(&address, kOfferedBytes));
  MUST(cuIpcGetMemHandle(&offer.block, address));
  MUST(cuMemPoolCreate(&pool, &pool_properties));
  MUST(cuMemAllocFromPoolAsync(&address, kOfferedBytes, pool, nullptr));
  MUST(cuMemPoolExportToShareableHandle(&offer.pool_file, pool, kDescriptor, 0));
  MUST(cuMemPoolExportPointer(&offer.pooled_block, address));
  MUST(cuMemCreate(&handle, kOfferedBytes, &on_gpu, 0));
  MUST(cuMemExportToShareableHandle(&offer.physical_file, handle, kDescriptor, 0));
  MUST(write(STDOUT_FILENO, &offer, sizeof offer) != sizeof offer);
  pollfd output = {STDOUT_FILENO};
  poll(&output, 1, -1);
}
