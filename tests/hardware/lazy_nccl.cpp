// Takes buffers as NCCL does, on a thread of its own, but through no function that the recorder
// knows. So does a build of NCCL that is linked statically.
#include <cuda.h>

#include <cstdlib>
#include <semaphore>
#include <thread>

namespace {

std::binary_semaphore asked(0);
std::binary_semaphore answered(0);
size_t wanted_bytes = 0;

[[noreturn]] void serve(CUcontext context) {
  cuCtxSetCurrent(context);
  const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  for (;; answered.release()) {
    asked.acquire();
    CUmemGenericAllocationHandle handle = 0;
    if (cuMemCreate(&handle, wanted_bytes, &on_device, 0) != CUDA_SUCCESS) std::abort();
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void start_proxy() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  std::thread(serve, context).detach();
}

extern "C" [[gnu::visibility("default")]] void connect_peers(int buffers, int mebibytes) {
  for (wanted_bytes = static_cast<size_t>(mebibytes) << 20; buffers > 0; --buffers) {
    asked.release();
    answered.acquire();
  }
}
