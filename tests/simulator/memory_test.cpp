// Every route to memory, against the rules in NVIDIA's headers.

#include <utility>

#include "tests/simulator/simulation.h"

namespace vramtrace::test {
namespace {

constexpr CUmemAllocationProp kShareable = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

TEST(SimulatedMemory, SmallBlocksSharePagesAndFailuresChangeNothing) {
  simulate([] {
    void* blocks[3];
    OK(cudaMalloc(&blocks[0], 100));
    OK(cudaMalloc(&blocks[1], 100));
    OK(cudaMalloc(&blocks[2], 3 * kMiB));
    void* none = nullptr;
    EXPECT_EQ(cudaMalloc(&none, kGpuBytes), cudaErrorMemoryAllocation);
    EXPECT_EQ(cudaMalloc(&none, SIZE_MAX), cudaErrorMemoryAllocation);
    EXPECT_EQ(mib_beyond_context(), 2 + 4);
    for (void* block : blocks) OK(cudaFree(block));
    EXPECT_EQ(cudaFree(blocks[0]), cudaErrorInvalidValue);
    EXPECT_EQ(mib_beyond_context(), 0);
    EXPECT_EQ(tally(Kind::kPlain).peak.requested, 200 + 3 * kMiB);
  });
}

TEST(SimulatedMemory, AResetFreesAllButPoolAndVirtualMemory) {
  simulate([] {
    void* pointer = nullptr;
    size_t pitch = 0;
    cudaArray_t array = nullptr;
    cudaMipmappedArray_t levels = nullptr;
    CUmemGenericAllocationHandle handle = 0;
    std::vector<char> own(4096);
    const cudaChannelFormatDesc two_floats = {32, 32, 0, 0, cudaChannelFormatKindFloat};
    OK(cudaMallocPitch(&pointer, &pitch, 1000, 4096));
    OK(cudaMallocManaged(&pointer, 5 * kMiB));
    OK(cudaMallocHost(&pointer, 7 * kMiB));
    OK(cudaHostRegister(own.data(), own.size(), 0));
    EXPECT_EQ(cudaHostRegister(own.data() + 1, 1, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaMallocArray(&array, &two_floats, 1024, 1024));
    OK(cudaMallocMipmappedArray(&levels, &two_floats, {4, 4, 0}, 3));
    OK(cudaMallocAsync(&pointer, 32 * kMiB, nullptr));
    OK(cuMemCreate(&handle, 64 * kMiB, &kShareable, 0));
    EXPECT_EQ(tally(Kind::kPitched).now.requested, 1024 * 4096);
    EXPECT_EQ(tally(Kind::kArray).now.requested, 8 * kMiB + (16 + 4 + 1) * 8);
    EXPECT_EQ(tally(Kind::kPinned).now.requested, 7 * kMiB);
    EXPECT_EQ(mib_beyond_context(), 4 + 8 + 2 + 32 + 64);

    OK(cudaDeviceReset());
    EXPECT_EQ(used(), (32 + 64) * kMiB);
    EXPECT_EQ(tally(Kind::kManaged).now.requested + tally(Kind::kRegistered).now.requested, 0);
    EXPECT_EQ(tally(Kind::kManaged).at_teardown.requested, 5 * kMiB);
    OK(cudaFree(pointer));
    EXPECT_EQ(ledger().gpus[0].contexts_created, 2);
  });
}

TEST(SimulatedMemory, APoolKeepsItsThresholdAtASynchronise) {
  simulate([] {
    cudaMemPool_t pool = nullptr;
    void* block = nullptr;
    uint64_t bytes = 64 * kMiB;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
    OK(cudaMallocAsync(&block, 256 * kMiB, nullptr));
    OK(cudaFreeAsync(block, nullptr));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &bytes));
    EXPECT_EQ(bytes, 256 * kMiB);
    OK(cudaDeviceSynchronize());
    EXPECT_EQ(mib_beyond_context(), 64);
    OK(cudaMemPoolTrimTo(pool, 0));
    EXPECT_EQ(mib_beyond_context(), 0);
  });
}

TEST(SimulatedMemory, ADestroyedPoolWaitsForItsBlocksOnItsOwnGpu) {
  simulate([] {
    const cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                         .location = {cudaMemLocationTypeDevice, 1}};
    cudaMemPool_t pool = nullptr;
    void* block = nullptr;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMallocFromPoolAsync(&block, 32 * kMiB, pool, nullptr));
    OK(cudaMemPoolDestroy(pool));
    EXPECT_EQ(used(1), 32 * kMiB);
    OK(cudaFreeAsync(block, nullptr));
    EXPECT_EQ(used(1), 0);
  });
}

TEST(SimulatedMemory, VirtualMemoryLastsUntilEveryReferenceIsGone) {
  simulate([] {
    constexpr size_t kBytes = 8 * kMiB;
    CUmemGenericAllocationHandle handle = 0;
    CUmemGenericAllocationHandle other = 0;
    CUdeviceptr base = 0;
    int descriptor = -1;
    OK(cudaFree(nullptr));
    OK(cuMemAddressReserve(&base, 4 * kGpuBytes, 0, 0, 0));
    OK(cuMemCreate(&handle, kBytes, &kShareable, 0));
    OK(cuMemMap(base, kBytes, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemRetainAllocationHandle(&other, reinterpret_cast<void*>(base)));
    EXPECT_EQ(other, handle);
    EXPECT_EQ(cuMemUnmap(base, kBytes / 2), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemUnmap(base, kBytes));
    OK(cuMemExportToShareableHandle(&descriptor, handle, kShareable.requestedHandleTypes, 0));
    OK(cuMemRelease(handle));
    OK(cuMemImportFromShareableHandle(&other, reinterpret_cast<void*>(intptr_t{descriptor}),
                                      kShareable.requestedHandleTypes));
    close(descriptor);
    size_t free = 0;
    OK(cuMemGetInfo(&free, nullptr));
    EXPECT_EQ(mib_beyond_context(), 8);
    OK(cuMemRelease(other));
    EXPECT_EQ(mib_beyond_context(), 0);
  });
}

TEST(SimulatedMemory, AMulticastObjectKeepsWhatIsBoundWhileItIsMapped) {
  simulate([] {
    const CUmulticastObjectProp team = {.numDevices = 2, .size = 8 * kMiB};
    CUmemGenericAllocationHandle group = 0;
    CUdeviceptr base = 0;
    OK(cudaFree(nullptr));
    OK(cuMulticastCreate(&group, &team));
    for (const int gpu : {0, 1}) OK(cuMulticastAddDevice(group, gpu));
    for (const size_t offset : {0 * kMiB, 4 * kMiB}) {
      CUmemGenericAllocationHandle memory = 0;
      OK(cuMemCreate(&memory, 4 * kMiB, &kShareable, 0));
      EXPECT_EQ(cuMulticastBindMem(group, offset, memory, 0, 6 * kMiB, 0),
                CUDA_ERROR_INVALID_VALUE);
      OK(cuMulticastBindMem(group, offset, memory, 0, 4 * kMiB, 0));
      OK(cuMemRelease(memory));
    }
    EXPECT_EQ(mib_beyond_context(), 8);
    OK(cuMulticastUnbind(group, 0, 0, 4 * kMiB));
    OK(cuMemAddressReserve(&base, team.size, 0, 0, 0));
    OK(cuMemMap(base, team.size, 0, group, 0));
    OK(cuMemRelease(group));
    EXPECT_EQ(mib_beyond_context(), 4);
    OK(cuMemUnmap(base, team.size));
    EXPECT_EQ(mib_beyond_context(), 0);
  });
}

TEST(SimulatedMemory, ATilePoolLastsUntilItsLastTileIsUnmapped) {
  simulate([] {
    const CUDA_ARRAY3D_DESCRIPTOR shape = {256, 128, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SPARSE};
    CUmemAllocationProp properties = kShareable;
    properties.allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL;
    CUarrayMapInfo change = {.memOperationType = CU_MEM_OPERATION_TYPE_MAP, .deviceBitMask = 1};
    CUDA_ARRAY_SPARSE_PROPERTIES tiles = {};
    OK(cudaFree(nullptr));
    OK(cuArray3DCreate(&change.resource.array, &shape));
    OK(cuArrayGetSparseProperties(&tiles, change.resource.array));
    EXPECT_EQ(tiles.tileExtent.width * tiles.tileExtent.height * sizeof(float), 64 << 10);
    EXPECT_EQ(mib_beyond_context(), 0);
    OK(cuMemCreate(&change.memHandle.memHandle, 2 * kMiB, &properties, 0));
    change.subresource.sparseLevel = {.extentWidth = 256, .extentHeight = 128, .extentDepth = 1};
    OK(cuMemMapArrayAsync(&change, 1, nullptr));
    OK(cuMemRelease(std::exchange(change.memHandle.memHandle, 0)));

    change.memOperationType = CU_MEM_OPERATION_TYPE_UNMAP;
    change.subresource.sparseLevel.extentWidth = 128;
    OK(cuMemMapArrayAsync(&change, 1, nullptr));
    change.subresource.sparseLevel.offsetX = 100;
    EXPECT_EQ(cuMemMapArrayAsync(&change, 1, nullptr), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(mib_beyond_context(), 2);
    change.subresource.sparseLevel.offsetX = 128;
    OK(cuMemMapArrayAsync(&change, 1, nullptr));
    EXPECT_EQ(mib_beyond_context(), 0);
  });
}

TEST(SimulatedMemory, CompressedAndVideoArraysStoreWholeSquares) {
  simulate([] {
    const CUDA_ARRAY3D_DESCRIPTOR texture = {10, 6, 0, CU_AD_FORMAT_BC1_UNORM, 4};
    const CUDA_ARRAY3D_DESCRIPTOR frame = {1920, 1080, 0, CU_AD_FORMAT_NV12, 3};
    CUarray array = nullptr;
    OK(cudaFree(nullptr));
    OK(cuArray3DCreate(&array, &texture));
    EXPECT_EQ(tally(Kind::kArray).now.requested, 3 * 2 * 8);
    OK(cuArrayDestroy(array));
    OK(cuArray3DCreate(&array, &frame));
    EXPECT_EQ(tally(Kind::kArray).now.requested, 3'110'400);
  });
}

TEST(SimulatedMemory, AHostPoolGivesRealMemoryUpToItsLimitAndTakesNoneFromAGpu) {
  simulate([] {
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0},
                                       .maxSize = 32 * kMiB};
    CUmemoryPool pool = nullptr;
    CUdeviceptr block = 0;
    OK(cudaFree(nullptr));
    OK(cuMemPoolCreate(&pool, &properties));
    EXPECT_EQ(cuDeviceSetMemPool(0, pool), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemAllocFromPoolAsync(&block, 33 * kMiB, pool, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAllocFromPoolAsync(&block, 5 * kMiB, pool, nullptr));
    *reinterpret_cast<volatile char*>(block) = 1;
    EXPECT_EQ(mib_beyond_context(), 0);
    OK(cudaDeviceReset());
    EXPECT_EQ(tally(Kind::kPinned).now.requested, 5 * kMiB);
    OK(cuMemFree(block));
    EXPECT_EQ(tally(Kind::kPinned).now.requested, 0);
  });
}

TEST(SimulatedMemory, GraphMemoryComesAtLaunchAndStaysUntilTrimmed) {
  simulate([] {
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    void* kept = nullptr;
    void* scratch = nullptr;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&kept, 32 * kMiB, stream));
    OK(cudaMallocAsync(&scratch, 64 * kMiB, stream));
    OK(cudaFreeAsync(scratch, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    EXPECT_EQ(mib_beyond_context(), 0);
    OK(cudaGraphLaunch(executable, stream));
    EXPECT_EQ(cudaGraphLaunch(executable, stream), cudaErrorInvalidValue);
    OK(cudaFree(kept));
    OK(cudaGraphLaunch(executable, stream));
    uint64_t reserved = 0;
    OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved));
    EXPECT_EQ(reserved, 96 * kMiB);
    OK(cudaDeviceGraphMemTrim(0));
    EXPECT_EQ(mib_beyond_context(), 32);
  });
}

TEST(SimulatedMemory, IpcMemoryIsChargedToItsExporter) {
  simulate([] {
    int channel[2];
    cudaIpcMemHandle_t handle;
    OK(pipe(channel));
    const pid_t importer = start_child([&] {
      close(channel[1]);
      ASSERT_EQ(read(channel[0], &handle, sizeof handle), sizeof handle);
      void* opened[2];
      for (void*& pointer : opened) OK(cudaIpcOpenMemHandle(&pointer, handle, 1));
      EXPECT_EQ(opened[0], opened[1]);
      EXPECT_EQ(used(), 2 * kContextBytes + 16 * kMiB);
      EXPECT_EQ(cudaFree(opened[0]), cudaErrorInvalidValue);
      for (void* pointer : opened) OK(cudaIpcCloseMemHandle(pointer));
      EXPECT_EQ(cudaIpcCloseMemHandle(opened[0]), cudaErrorInvalidValue);
    });
    void* block = nullptr;
    OK(cudaMalloc(&block, 16 * kMiB));
    OK(cudaIpcGetMemHandle(&handle, block));
    ASSERT_EQ(write(channel[1], &handle, sizeof handle), sizeof handle);
    int status = -1;
    waitpid(importer, &status, 0);
    EXPECT_EQ(status, 0);
  });
}

TEST(SimulatedMemory, ALargerStackCostsMemoryForEveryResidentThread) {
  simulate([] {
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
    EXPECT_EQ(mib_beyond_context(), 108 * 2048 / 1024);
    EXPECT_EQ(cudaDeviceSetLimit(cudaLimitStackSize, 64 << 10), cudaErrorMemoryAllocation);
  });
}

TEST(SimulatedMemory, CopiesSurviveUntilAKernelAndThenFollowTheRule) {
  simulate([] {
    void* block = nullptr;
    char text[] = "abcd";
    OK(cudaMalloc(&block, 8));
    char* bytes = static_cast<char*>(block);
    OK(cudaMemcpy(bytes, text, 4, cudaMemcpyHostToDevice));
    OK(cudaMemset(bytes + 1, 'x', 2));
    OK(cudaMemcpy(bytes + 4, bytes, 4, cudaMemcpyDefault));
    OK(cudaMemcpy(text, bytes + 3, 4, cudaMemcpyDeviceToHost));
    EXPECT_STREQ(text, "daxx");
    EXPECT_EQ(cudaMemcpy(text, bytes + 6, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    OK(launch());
    OK(cudaMemcpy(text, bytes, 4, cudaMemcpyDeviceToHost));
    OK(cudaMemcpy(text, bytes, 1, cudaMemcpyDeviceToHost));
    EXPECT_EQ(std::string(text, 4), std::string("\1\0\0\0", 4));
    OK(cudaFree(block));
    EXPECT_EQ(cudaMemcpy(text, bytes, 4, cudaMemcpyDefault), cudaErrorInvalidValue);
  });
}

}  // namespace
}  // namespace vramtrace::test
