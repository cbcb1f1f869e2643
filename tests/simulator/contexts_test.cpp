// Which calls open contexts, on which GPU, and how the driver, NVML and CUPTI tell of them.

#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "tests/simulator/simulation.h"

namespace vramtrace::test {
namespace {

TEST(SimulatedContexts, QueriesOpenNoneAndANewThreadOpensDeviceZero) {
  simulate([] {
    int number = 0;
    cudaDeviceProp properties;
    OK(cudaGetDeviceCount(&number));
    OK(cudaGetDeviceProperties(&properties, 1));
    OK(cudaGetDevice(&number));
    EXPECT_EQ(used(0) + used(1), 0);
    OK(cudaSetDevice(1));
    EXPECT_EQ(used(0), 0);
    EXPECT_EQ(used(1), kContextBytes);
    std::thread([] { cudaFree(nullptr); }).join();
    EXPECT_EQ(used(0), kContextBytes);
    EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
  });
}

TEST(SimulatedContexts, TheLastReleaseDestroysAndAResetKeepsTheReferences) {
  simulate([] {
    CUcontext first = nullptr;
    CUcontext again = nullptr;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&first, 0));
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT_EQ(used(), 0);
    OK(cuDevicePrimaryCtxRetain(&again, 0));
    EXPECT_EQ(first, again);
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(used(), kContextBytes);
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(used(), 0);
    EXPECT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);
  });
}

TEST(SimulatedContexts, TheRuntimeUsesACreatedContext) {
  simulate([] {
    CUcontext context = nullptr;
    void* block = nullptr;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 1));
    OK(cudaMalloc(&block, 4 * kMiB));
    EXPECT_EQ(used(0), 0);
    EXPECT_EQ(used(1), kContextBytes + 4 * kMiB);
    OK(cuCtxDestroy(context));
    EXPECT_EQ(used(1), 0);
  });
}

TEST(SimulatedContexts, AGreenContextHoldsThePrimaryOneWhichOwnsItsMemory) {
  simulate([] {
    CUdevResource whole = {};
    CUdevResource part = {};
    CUdevResourceDesc share = nullptr;
    CUgreenCtx green = nullptr;
    CUcontext converted = nullptr;
    CUcontext found = nullptr;
    CUstream stream = nullptr;
    CUdeviceptr block = 0;
    unsigned parts = 1;
    OK(cuInit(0));
    OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(&part, &parts, &whole, nullptr, 0, 15));
    EXPECT_EQ(part.sm.smCount, 16);
    OK(cuDevResourceGenerateDesc(&share, &part, 1));
    OK(cuGreenCtxCreate(&green, share, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    EXPECT_EQ(used(), kContextBytes);
    OK(cuCtxFromGreenCtx(&converted, green));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(cuStreamGetCtx(stream, &found));
    EXPECT_EQ(found, converted);
    OK(cuCtxSetCurrent(converted));
    OK(cuMemAlloc(&block, 4 * kMiB));

    OK(cuDevicePrimaryCtxRetain(&found, 0));
    OK(cuGreenCtxDestroy(green));
    EXPECT_EQ(cuStreamDestroy(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EXPECT_EQ(mib_beyond_context(), 4);
    OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(used(), 0);
  });
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
TEST(SimulatedContexts, TheLastDetachDestroys) {
  simulate([] {
    CUcontext context = nullptr;
    OK(cuInit(0));
    EXPECT_EQ(cuCtxAttach(&context, 0), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuCtxAttach(&context, 0));
    OK(cuCtxDetach(context));
    EXPECT_EQ(used(), kContextBytes);
    OK(cuCtxDetach(context));
    EXPECT_EQ(used(), 0);
  });
}
#pragma GCC diagnostic pop

TEST(SimulatedContexts, AChildForkedAfterInitCannotUseCuda) {
  simulate([] {
    OK(cuInit(0));
    in_child([] {
      EXPECT_EQ(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
      EXPECT_EQ(cudaFree(nullptr), cudaErrorInitializationError);
    });
    OK(cudaFree(nullptr));
  });
}

TEST(SimulatedContexts, AKilledProcessGivesItsShareBack) {
  simulate([] {
    const pid_t neighbour = start_child([] {
      void* block = nullptr;
      cudaMalloc(&block, 7000 * kMiB);
      syscall(SYS_close_range, 3, ~0U, 0);
      raise(SIGSTOP);
    });
    waitpid(neighbour, nullptr, WUNTRACED);
    void* block = nullptr;
    EXPECT_EQ(cudaMalloc(&block, 1000 * kMiB), cudaErrorMemoryAllocation);
    kill(neighbour, SIGKILL);
    waitpid(neighbour, nullptr, 0);
    OK(cudaMalloc(&block, 1000 * kMiB));
    EXPECT_EQ(mib_beyond_context(), 1000);
  });
}

void expect_visible(Environment settings, const std::vector<int>& indices) {
  settings["VRAMTRACE_SIM_MEMORY"] = "1000000000,3000000000,1000000000";
  simulate(settings, [&] {
    EXPECT_EQ(cuInit(0), indices.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS);
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    std::vector<int> found;
    char bus[32];
    while (cudaDeviceGetPCIBusId(bus, sizeof bus, int(found.size())) == cudaSuccess) {
      nvmlDevice_t device = nvml_gpu(0);
      unsigned index = 0;
      OK(nvmlDeviceGetHandleByPciBusId(bus, &device));
      OK(nvmlDeviceGetIndex(device, &index));
      found.push_back(int(index));
    }
    EXPECT_EQ(found, indices);
  });
}

TEST(SimulatedContexts, TheVariablesChooseAndOrderGpusAtInit) {
  expect_visible({}, {1, 0, 2});
  expect_visible({{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}}, {0, 1, 2});
  expect_visible({{"CUDA_VISIBLE_DEVICES", "2,0"}}, {2, 1});
  expect_visible({{"CUDA_VISIBLE_DEVICES", "1,-1,0"}}, {0});
  expect_visible({{"CUDA_VISIBLE_DEVICES", "GPU-a2,GPU-a0,GPU-a"}}, {2, 0});
  expect_visible({{"CUDA_VISIBLE_DEVICES", ""}}, {});
}

TEST(SimulatedContexts, AMalformedSettingIsNamed) {
  simulate({{"VRAMTRACE_SIM_KERNEL_TIME", "10us"}}, [] {
    testing::internal::CaptureStderr();
    EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              "vramtrace simulator: cannot start: VRAMTRACE_SIM_KERNEL_TIME has \"10us\" where a "
              "number belongs\n");
  });
}

// The expected names are those of the macros in cuda.h, and NVIDIA's driver exports them so.
TEST(SimulatedDriver, GetProcAddressChoosesByVersionAndFlags) {
  const auto found = [](const char* name, int version, int flags) -> std::string {
    void* function = nullptr;
    Dl_info info = {};
    if (cuGetProcAddress(name, &function, version, flags, nullptr)) return "error";
    return function && dladdr(function, &info) ? info.dli_sname : "null";
  };
  EXPECT_EQ(found("cuMemAlloc", 3020, 0), "cuMemAlloc_v2");
  EXPECT_EQ(found("cuCtxCreate", 3020, 0), "cuCtxCreate_v2");
  EXPECT_EQ(found("cuCtxCreate", 12040, 0), "cuCtxCreate_v3");
  EXPECT_EQ(found("cuCtxCreate", 13000, 2), "cuCtxCreate_v4");
  EXPECT_EQ(found("cuDevicePrimaryCtxRelease", 7000, 0), "cuDevicePrimaryCtxRelease");
  EXPECT_EQ(found("cuGetProcAddress", 11030, 0), "cuGetProcAddress");
  EXPECT_EQ(found("cuMemcpyHtoD", 7000, 2), "cuMemcpyHtoD_v2_ptds");
  EXPECT_EQ(found("cuMemAllocAsync", 11020, 1), "cuMemAllocAsync");
  EXPECT_EQ(found("cuMemAllocAsync", 11020, 2), "cuMemAllocAsync_ptsz");
  EXPECT_EQ(found("cuMemAllocAsync", 11010, 0), "null");
  EXPECT_EQ(found("", 0, 0), "null");
  EXPECT_EQ(found("cuInit", 99000, 0), "error");
}

TEST(SimulatedDriver, ACallThatIsNotModelledFailsAndNamesItself) {
  simulate([] {
    testing::internal::CaptureStderr();
    EXPECT_EQ(cuGraphicsUnregisterResource(nullptr), CUDA_ERROR_NOT_SUPPORTED);
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              "vramtrace simulator: cuGraphicsUnregisterResource is not modelled, so it fails\n");
  });
}

void expect_process(const char* mode, bool own_pid, uint64_t bytes) {
  simulate({{"VRAMTRACE_SIM_NVML", mode}}, [&] {
    OK(cudaFree(nullptr));
    unsigned count = 0;
    nvmlProcessInfo_t info = {};
    EXPECT_EQ(nvmlDeviceGetComputeRunningProcesses(nvml_gpu(0), &count, nullptr),
              NVML_ERROR_INSUFFICIENT_SIZE);
    ASSERT_EQ(count, 1);
    OK(nvmlDeviceGetComputeRunningProcesses(nvml_gpu(0), &count, &info));
    EXPECT_EQ(int(info.pid) == getpid(), own_pid);
    EXPECT_EQ(info.usedGpuMemory, bytes);
  });
}

TEST(SimulatedNvml, ListsProcessesAsEachKindOfMachineDoes) {
  expect_process("", true, kContextBytes);
  expect_process("host-pids", false, kContextBytes);
  expect_process("zero-memory", true, 0);
  expect_process("wsl", true, UINT64_MAX);
}

TEST(SimulatedNvml, UnderMigOnlyTheInstanceAnswers) {
  simulate({{"VRAMTRACE_SIM_NVML", "mig"}}, [] {
    nvmlMemory_t memory;
    nvmlDevice_t instance = nullptr;
    nvmlDevice_t whole = nullptr;
    CUuuid uuid;
    EXPECT_EQ(nvmlDeviceGetMemoryInfo(nvml_gpu(1), &memory), NVML_ERROR_NO_PERMISSION);
    OK(cuInit(0));
    OK(cuDeviceGetUuid(&uuid, 1));
    EXPECT_EQ(uuid.bytes[0], 0x21);
    OK(nvmlDeviceGetHandleByUUID("MIG-21513a7e-0cda-4000-8000-000000000001", &instance));
    OK(nvmlDeviceGetMemoryInfo(instance, &memory));
    OK(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance, &whole));
    EXPECT_EQ(whole, nvml_gpu(1));
  });
}

TEST(SimulatedCupti, TellsItsOneSubscriberOfContextsAndLazyModules) {
  simulate({{"VRAMTRACE_SIM_MODULE_SIZE", std::to_string(6 * kMiB)}}, [] {
    static std::vector<CUpti_CallbackId> heard;
    const auto listen = [](void*, CUpti_CallbackDomain, CUpti_CallbackId id, const void*) {
      heard.push_back(id);
    };
    CUpti_SubscriberHandle subscriber = nullptr;
    OK(cuptiSubscribe(&subscriber, listen, nullptr));
    OK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE));
    EXPECT_EQ(cuptiSubscribe(&subscriber, listen, nullptr),
              CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    OK(cudaFree(nullptr));
    OK(launch());
    OK(launch());
    EXPECT_EQ(mib_beyond_context(), 6);
    OK(cudaDeviceReset());
    EXPECT_EQ(heard, (std::vector<CUpti_CallbackId>{CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
                                                    CUPTI_CBID_RESOURCE_MODULE_LOADED,
                                                    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING}));
  });
}

TEST(SimulatedCupti, CallsNoSubscriberWhileTheProcessExits) {
  simulate([] {
    const auto fail = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { _exit(1); };
    CUpti_SubscriberHandle subscriber = nullptr;
    OK(cudaFree(nullptr));
    OK(cuptiSubscribe(&subscriber, fail, nullptr));
    OK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE));
    std::exit(testing::Test::HasFailure());
  });
}

}  // namespace
}  // namespace vramtrace::test
