// `scenarios NAME` does one thing whose account the tests know. They find lines by their text.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <chrono>
#include <functional>
#include <map>
#include <thread>

#include "tests/accounting/jobs/truth.h"

extern void (*around_retain)();

namespace vramtrace::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = 1 << 20;
constexpr CUmemAllocationProp kOnGpu0 = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

void* block = nullptr;
CUdeviceptr address = 0;
CUmemGenericAllocationHandle handle = 0;

struct Shared {
  pthread_barrier_t barrier;
  CUipcMemHandle ticket;
  CUmemPoolPtrExportData pool_ticket;
  int pool_file, memory_file, group_file;  // Descriptors of rank 0.
}* shared = nullptr;

void meet() { pthread_barrier_wait(&shared->barrier); }

// Runs `first` here and `second` in a child, as ranks 0 and 1. They can meet().
void two_processes(const std::function<void()>& first, const std::function<void()>& second) {
  shared = static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t attributes = {};
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &attributes, 2);
  const pid_t child = fork();
  alarm(120);  // One that fails must not leave the other waiting.
  setenv("RANK", child == 0 ? "1" : "0", 1);
  MUST(cuInit(0));
  child == 0 ? second() : first();
  meet();
  if (child == 0) std::exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  MUST(status);
}

void open_context() {
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
}

void take_by_every_route() {
  const cudaChannelFormatDesc floats = {32, 0, 0, 0, cudaChannelFormatKindFloat};
  cudaArray_t array = nullptr;
  size_t pitch = 0;
  MUST(cudaMalloc(&block, 3 * kMiB));
  MUST(cudaMallocPitch(&block, &pitch, 1000, 5 * 1024));
  MUST(cudaMallocManaged(&block, 7 * kMiB));
  MUST(cudaMallocArray(&array, &floats, 1024, 1024));
  MUST(cudaMallocAsync(&block, 11 * kMiB, nullptr));
  MUST(cuMemCreate(&handle, 12 * kMiB, &kOnGpu0, 0));
  MUST(cudaMallocHost(&block, 17 * kMiB));
  MUST(cudaHostRegister(std::malloc(19 * kMiB), 19 * kMiB, 0));
}

void routes() {
  take_by_every_route();
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  MUST(cudaStreamCreate(&stream));
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  MUST(cudaMallocAsync(&block, 13 * kMiB, stream));
  std::this_thread::sleep_for(1200ms);  // The recorder's own thread takes a turn.
  MUST(cudaStreamEndCapture(stream, &graph));
  MUST(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cudaGraphLaunch(executable, stream));
  save_ledger();
}

void reset() {
  take_by_every_route();
  MUST(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
  MUST(cudaDeviceReset());
  std::printf("%lu", nvml_bytes(0));
}

void rounded_peak() {
  void* first = nullptr;
  MUST(cudaMalloc(&first, 1000));
  MUST(cudaMalloc(&block, 5 * kMiB + 1));
  MUST(cudaMalloc(&block, 3000));
  std::printf("%lu", nvml_bytes(0));
  MUST(cudaMalloc(&block, size_t{1} << 40) != cudaErrorMemoryAllocation);
  MUST(cudaFree(first));
}

void exported_descriptor() {
  int file = 0;
  open_context();
  MUST(cuMemCreate(&handle, 12 * kMiB, &kOnGpu0, 0));
  MUST(cuMemExportToShareableHandle(&file, handle, kOnGpu0.requestedHandleTypes, 0));
  MUST(cuMemRelease(handle));
}

void ipc() {
  two_processes(
      [] {
        open_context();
        MUST(cuMemAlloc(&address, 64 * kMiB));
        MUST(cuIpcGetMemHandle(&shared->ticket, address));
        meet();
      },
      [] {
        open_context();
        meet();
        MUST(cuIpcOpenMemHandle(&address, shared->ticket, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
      });
}

constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void export_by_every_route() {
  const CUmemPoolProps pool_properties = {kOnGpu0.type, kDescriptor, kOnGpu0.location};
  const CUmulticastObjectProp team = {2, 6 * kMiB, kDescriptor};
  CUmemoryPool pool = nullptr;
  open_context();
  MUST(cuMemPoolCreate(&pool, &pool_properties));
  MUST(cuMemAllocFromPoolAsync(&address, 20 * kMiB, pool, nullptr));
  MUST(cuMemPoolExportToShareableHandle(&shared->pool_file, pool, kDescriptor, 0));
  MUST(cuMemPoolExportPointer(&shared->pool_ticket, address));
  MUST(cuMemCreate(&handle, 12 * kMiB, &kOnGpu0, 0));
  MUST(cuMemExportToShareableHandle(&shared->memory_file, handle, kDescriptor, 0));
  MUST(cuMulticastCreate(&handle, &team));
  MUST(cuMulticastAddDevice(handle, 1));
  MUST(cuMemExportToShareableHandle(&shared->group_file, handle, kDescriptor, 0));
  meet();
}

int from_rank_0(int file) {
  const std::string path = "/proc/" + std::to_string(getppid()) + "/fd/" + std::to_string(file);
  return open(path.c_str(), O_RDONLY);
}
void* as_handle(intptr_t file) { return reinterpret_cast<void*>(file); }

void import_pool() {
  CUmemoryPool pool = nullptr;
  MUST(cuMemPoolImportFromShareableHandle(&pool, as_handle(from_rank_0(shared->pool_file)),
                                          kDescriptor, 0));
  MUST(cuMemPoolImportPointer(&address, pool, &shared->pool_ticket));
  MUST(cuMemFreeAsync(address, nullptr));
  MUST(cuMemPoolImportPointer(&address, pool, &shared->pool_ticket));
}

void import_external_memory() {
  const CUDA_EXTERNAL_MEMORY_HANDLE_DESC object = {
      CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, {from_rank_0(shared->memory_file)}, 12 * kMiB};
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC buffer = {0, 8 * kMiB};
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC image = {
      8 * kMiB, {512, 512, 0, CU_AD_FORMAT_FLOAT, 1}, 2};
  CUexternalMemory external = nullptr;
  CUmipmappedArray levels = nullptr;
  MUST(cuImportExternalMemory(&external, &object));
  MUST(cuExternalMemoryGetMappedBuffer(&address, external, &buffer));
  MUST(cuExternalMemoryGetMappedMipmappedArray(&levels, external, &image));
  MUST(cuMemFree(address));
  MUST(cuMipmappedArrayDestroy(levels));
  MUST(cuExternalMemoryGetMappedBuffer(&address, external, &buffer));
}

// Maps what a descriptor of rank 0 names, and leaves its handle in `handle`.
void import_and_map(int file, size_t bytes, bool joins_team) {
  MUST(cuMemImportFromShareableHandle(&handle, as_handle(from_rank_0(file)), kDescriptor));
  if (joins_team) MUST(cuMulticastAddDevice(handle, 0));
  MUST(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  MUST(cuMemMap(address, bytes, 0, handle, 0));
}

// In the end, only its mapping of the other's multicast object keeps this rank's own memory alive.
void import_by_every_route() {
  CUmemGenericAllocationHandle own = 0;
  open_context();
  meet();
  import_pool();
  import_external_memory();
  import_and_map(shared->memory_file, 12 * kMiB, false);
  import_and_map(shared->group_file, 6 * kMiB, true);
  MUST(cuMemCreate(&own, 6 * kMiB, &kOnGpu0, 0));
  MUST(cuMulticastBindMem(handle, 0, own, 0, 6 * kMiB, 0));
  MUST(cuMemRelease(own));
  MUST(cuMemRelease(handle));
  std::printf("%lu", nvml_bytes(0));
}

void imports() { two_processes(export_by_every_route, import_by_every_route); }

void host_and_managed_pools() {
  CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST};
  CUmemLocation anywhere = {CU_MEM_LOCATION_TYPE_NONE};
  CUmemoryPool pinned_pool = nullptr;
  CUmemoryPool managed_pool = nullptr;
  MUST(cuInit(0));
  MUST(cuMemGetDefaultMemPool(&pinned_pool, &host, CU_MEM_ALLOCATION_TYPE_PINNED));
  MUST(cuMemGetDefaultMemPool(&managed_pool, &anywhere, CU_MEM_ALLOCATION_TYPE_MANAGED));
  MUST(cudaSetDevice(1));
  MUST(cuMemAllocFromPoolAsync(&address, 5 * kMiB, pinned_pool, nullptr));
  MUST(cuMemAllocFromPoolAsync(&address, 7 * kMiB, managed_pool, nullptr));
}

template <typename... Args>
int call_library(const char* file, const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(dlsym(dlopen(file, RTLD_NOW), name))(args...);
}

void libraries() {
  MUST(call_library("libnccl.so.2", "ncclCommInitAll", &block, 1, static_cast<int*>(nullptr)));
  MUST(call_library("libcublas.so.13", "cublasCreate_v2", &block));
  MUST(call_library("libcudnn.so.9", "cudnnCreate", &block));
}

void busy_neighbour() {
  two_processes(
      [] {
        meet();
        around_retain = [] { meet(), meet(); };
        open_context();
      },
      [] {
        open_context();
        meet();
        for (int turn = 0; turn < 2; ++turn) {
          meet();
          MUST(cuMemAlloc(&address, 100 * kMiB));
          meet();
        }
      });
}

void ranks_together() {
  const auto rank = [] {
    around_retain = meet;
    open_context();
  };
  two_processes(rank, rank);
}

// The second thread asks for the context once it exists, and returns before the first.
void threads_together() {
  around_retain = [] {
    static int calls = 0;
    if (++calls == 2) std::thread(open_context).join();
  };
  open_context();
}

void second_context() {
  CUcontext context = nullptr;
  open_context();
  MUST(cuMemAlloc(&address, 3 * kMiB));
  MUST(cuCtxCreate(&context, nullptr, 0, 0));
}

void each_gpu() {
  int count = 0;
  MUST(cudaGetDeviceCount(&count));
  for (int device = 0; device < count; ++device) {
    MUST(cudaSetDevice(device));
    MUST(cudaMalloc(&block, (device + 1) * 2 * kMiB));
  }
  save_ledger();
}

void implicit_contexts() {
  size_t free = 0;
  size_t total = 0;
  MUST(cudaMemGetInfo(&free, &total));
  MUST(cudaInitDevice(1, 0, 0));
  MUST(cudaSetDevice(2));
}

// The reset leaves the context current, so no call binds it when it opens again.
void pool_after_reset() {
  MUST(cudaSetDevice(0));
  MUST(cudaDeviceReset());
  MUST(cudaMallocAsync(&block, 40 * kMiB, nullptr));
}

CUfunction lazy_kernel() {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  MUST(cuLibraryLoadData(&library, "image", nullptr, nullptr, 0, nullptr, nullptr, 0));
  MUST(cuLibraryGetKernel(&kernel, library, "kernel"));
  return reinterpret_cast<CUfunction>(kernel);
}

void hidden_growth() {
  int value = 0;
  open_context();
  CUfunction launched = lazy_kernel();
  MUST(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
  MUST(cuLaunchKernel(launched, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  std::this_thread::sleep_for(300ms);
  MUST(cuMemAlloc(&address, 2 * kMiB));
  // The recorder does not hook this call.
  MUST(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_NUM_REGS, lazy_kernel()));
  std::this_thread::sleep_for(2s);
  MUST(cuMemFree(address));
  std::printf("%lu", nvml_bytes(0));
}

// Prints what CUPTI answers to a subscriber of the job's own.
void subscribe(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  MUST(library == nullptr);
  const auto join =
      reinterpret_cast<int (*)(void**, void (*)(), void*)>(dlsym(library, "cuptiSubscribe"));
  std::printf("%d", join(&block, [] {}, nullptr));
}

void profiler_first() {
  subscribe("libcupti.so.13");
  open_context();
}

// Without the job's copy in the process, the recorder would load version 13.
void own_cupti() {
  MUST(dlopen("libcupti.so.12", RTLD_NOW) == nullptr);
  open_context();
  subscribe("libcupti.so.12");
}

}  // namespace
}  // namespace vramtrace::test

int main(int /*argc*/, char** argv) {
  using namespace vramtrace::test;
#define NAMED(function) \
  {                     \
    #function, function \
  }
  const std::map<std::string, void (*)()> scenarios = {NAMED(routes),
                                                       NAMED(reset),
                                                       NAMED(rounded_peak),
                                                       NAMED(exported_descriptor),
                                                       NAMED(ipc),
                                                       NAMED(pool_after_reset),
                                                       NAMED(libraries),
                                                       NAMED(imports),
                                                       NAMED(host_and_managed_pools),
                                                       NAMED(busy_neighbour),
                                                       NAMED(ranks_together),
                                                       NAMED(threads_together),
                                                       NAMED(second_context),
                                                       NAMED(each_gpu),
                                                       NAMED(implicit_contexts),
                                                       NAMED(hidden_growth),
                                                       NAMED(profiler_first),
                                                       NAMED(own_cupti)};
  scenarios.at(argv[1])();
}
